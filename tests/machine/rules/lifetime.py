"""Closing, reopening, copying the folder, clearing and flushing."""

import copy
import os
import shutil

from hypothesis import strategies as st
from hypothesis.stateful import rule

from tests.machine.machine import Machine


class Rules(Machine):
    @rule(how=st.sampled_from(["one", "all", "copy", "clear", "flush"]))
    def interrupt(self, how):
        if how == "one":
            self.reopen_second(lambda: None)
        elif how == "clear":
            self.handles[0].clear()
            self.model.floor = len(self.model.rows)
        elif how == "flush":
            self.handles[1].flush()
        else:
            path = self.path
            if how == "copy":  # of an open store, so checksums must confirm what was not flushed
                if self.alpha:
                    self.handles[0].flush()
                with self.handles[0]._session.writing.membership.flusher.exclusive():
                    path = shutil.copytree(self.path, self.folder / str(len(os.listdir(self.folder))))
                self.model = copy.deepcopy(self.model)  # snapshots stay with the old folder
                self.leaves = self.model.leaves
            self.close_all()
            self.path = path
            self.open_all()
