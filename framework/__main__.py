from framework.cli.main import interlock

if __name__ == "__main__":
    interlock()
