"""What each command does, from a plan or a run to its result. Nothing here parses arguments or knows Hydra."""
