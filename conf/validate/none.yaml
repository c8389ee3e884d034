# No scan and no dry run. The run-time guards stay on.
{}
