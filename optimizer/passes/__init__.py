"""One module or package per pass. `zoosmith.optimizer.driver.pipeline` puts them in order."""
