"""NVIDIA's driver, imitated with its C signatures. It runs a kernel's LLVM text on 32 threads of the host."""

import ctypes
import re
import threading
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p

import numpy as np

from jaxlik._kernel.emit.source import llvm
from jaxlik._kernel.runtime import cpu

HANDLE = POINTER(c_void_p)
SIGNATURES = {
    "cuInit": [c_uint],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDevicePrimaryCtxRetain": [HANDLE, c_int],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [HANDLE],
    "cuStreamCreate": [HANDLE, c_uint],
    "cuStreamSynchronize": [c_void_p],
    "cuMemHostAlloc": [HANDLE, c_size_t, c_uint],
    "cuMemFreeHost": [c_void_p],
    "cuModuleLoadData": [HANDLE, c_char_p],
    "cuModuleGetFunction": [HANDLE, c_void_p, c_char_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, HANDLE, HANDLE],
}
INTRINSICS = """
declare i32 @imitated_ctaid()
declare i32 @imitated_tid()
declare i32 @imitated_swap(i32, i32, i32, i32)
declare i32 @imitated_vote(i32)
define internal i1 @vote(i32 %mask, i1 %own) {
%wide = zext i1 %own to i32
%any = call i32 @imitated_vote(i32 %wide)
%result = icmp ne i32 %any, 0
ret i1 %result
}
"""


class ImitatedDriver:
    def __init__(self):
        self.launches, self._kept, self._thread = 0, [], threading.local()
        for name, arguments in SIGNATURES.items():
            function = getattr(self, f"_{name}", lambda *_: None)
            self._kept.append(ctypes.CFUNCTYPE(c_int, *arguments)(lambda *a, f=function: f(*a) or 0))
            setattr(self, name, ctypes.CFUNCTYPE(c_int)(self._address(self._kept[-1])))
            getattr(self, name).argtypes = None  # as in a library that was just loaded
        intrinsics = {
            "ctaid": lambda: self._thread.block,
            "tid": lambda: self._thread.lane,
            "swap": lambda mask, value, distance, _: self._of_all(value)[self._thread.lane ^ distance],
            "vote": lambda value: any(self._of_all(value)),
        }
        for name, function in intrinsics.items():
            self._kept.append(ctypes.CFUNCTYPE(c_int, *[c_int] * function.__code__.co_argcount)(function))
            llvm().add_symbol(f"imitated_{name}", self._address(self._kept[-1]))

    @staticmethod
    def _address(function):
        return ctypes.cast(function, c_void_p).value

    def _of_all(self, value):
        """A warp whose threads are out of step ends here, with a broken barrier."""
        self._thread.turn ^= 1
        values = self._values[self._thread.turn]
        values[self._thread.lane] = value
        self._barrier.wait(20)
        return values

    def _cuMemHostAlloc(self, handle, size, flags):
        self._kept.append(np.full(size // 8, np.nan))
        handle[0] = self._kept[-1].ctypes.data

    def _cuModuleLoadData(self, handle, text):
        text = re.sub(r"llvm.nvvm.read.ptx.sreg.(\w+).x", r"imitated_\1", text.decode())
        text = text.replace("llvm.nvvm.shfl.sync.bfly.i32", "imitated_swap").replace("llvm.nvvm.vote.any.sync", "vote")
        self._kept.append(cpu._machine_code(INTRINSICS + re.sub(r" addrspace\(1\)|ptx_kernel ", "", text)))
        handle[0], self._arguments = len(self._kept) - 1, re.search(r"@run\((.*)\) ", text)[1].count("%")

    def _cuModuleGetFunction(self, handle, module, name):
        handle[0] = self._kept[module].get_function_address(name.decode())

    def _cuLaunchKernel(self, function, blocks, rows, layers, lanes, *others):
        arguments = [ctypes.c_uint64.from_address(others[-2][i]).value for i in range(self._arguments)]
        run, self.launches = ctypes.CFUNCTYPE(None, *[ctypes.c_uint64] * len(arguments))(function), self.launches + 1
        self._barrier, self._values = threading.Barrier(lanes), ([0] * lanes, [0] * lanes)

        def work(lane):
            self._thread.lane, self._thread.turn = lane, 0
            for self._thread.block in range(blocks):
                run(*arguments)

        threads = [threading.Thread(target=work, args=(lane,)) for lane in range(lanes)]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
