"""Build steps that pyproject.toml cannot state: NumPy's headers and Cython's settings."""

import os
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools.command.build_ext import build_ext
from setuptools.command.sdist import sdist

DIRECTIVES = {"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True, "auto_pickle": False}


class BuildExtensions(build_ext):  # type: ignore[misc]
    def run(self) -> None:
        self.parallel = os.cpu_count()
        translated = cythonize(self.extensions, build_dir="build", compiler_directives=DIRECTIVES, include_path=["."])
        for extension, source in zip(self.extensions, translated, strict=True):
            extension.sources = source.sources
            extension.include_dirs.append(np.get_include())
            extension.define_macros.append(("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"))
            # Without fused multiply-adds, returns and draws are the same on every processor.
            extension.extra_compile_args += ["-O3", "-g0", "-ffp-contract=off", "-fno-strict-aliasing"]
        super().run()


class SourceDistribution(sdist):  # type: ignore[misc]
    def make_distribution(self) -> None:
        self.filelist.extend(["tools/compile.py", *map(str, Path("diskreplay").rglob("*.pxd"))])
        super().make_distribution()
