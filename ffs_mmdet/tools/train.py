from ffs_mmdet.tools.commands import train

if __name__ == "__main__":
    train()
