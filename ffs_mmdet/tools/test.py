from ffs_mmdet.tools.commands import test
from ffs_mmdet.tools.process import exit_without_teardown

if __name__ == "__main__":
    with exit_without_teardown():
        test()
