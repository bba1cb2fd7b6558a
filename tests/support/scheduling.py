"""Which tests go to the same worker."""

from xdist.scheduler import LoadFileScheduling

# Each worker that gets a file of these would start a browser, or load every provider's library.
_WHOLE_FOLDERS = ("tests/server/console/", "tests/nodes/clients/providers/")


class ByFileOrFolder(LoadFileScheduling):
    def _split_scope(self, nodeid):
        folders = (folder for folder in _WHOLE_FOLDERS if nodeid.startswith(folder))
        return next(folders, super()._split_scope(nodeid))
