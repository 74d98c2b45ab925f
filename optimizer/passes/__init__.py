"""One module or package a pass. `zoosmith.optimizer.driver.pipeline` puts them in order."""
