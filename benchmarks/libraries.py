"""Adapters for xtensor and its peers. Each imports its library only when it is made.

Images are NHWC and filters HWIO throughout. `prepare` gives the function that is timed.
"""

import ctypes
import functools
import importlib
import os

import numpy as np

from benchmarks import loops, workloads

ADAM = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8}
ADAMW = {"lr": 1e-4, "weight_decay": 1e-2}


class Library:
    has_nn, has_loops, has_halves = True, False, False

    def supports(self, name, workload):
        if workload.is_half:
            return self.has_halves
        is_loop = name in loops.WORKLOADS
        return (self.has_nn or not workload.needs_nn) and (self.has_loops or not is_loop)

    def compile(self, function):
        return function

    def wait(self, result):
        """Return once `result` is computed."""

    def computed(self, result):
        """`result`, with its work queued: one that is dropped must not be skipped."""
        return result

    def in_order(self, x):
        """A result with its axes as the other libraries have them."""
        return x

    def peak_bytes(self, call):
        """The most device memory in use during `call`, if the library tells."""

    def reserved_bytes(self, call):
        """The most device memory that the library holds during `call`, if it tells."""

    def softmax(self, x):
        e = self.xp.exp(x - x.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    def dense(self, x, w, b):
        return x @ w + b

    def prepare(self, workload):
        weights, arrays = ([self.array(a) for a in part] for part in workload.inputs())
        function = functools.partial(workload.function, self)
        if workload.trains:
            return self.trainer(function, weights, *arrays, is_mixed=workload.is_half)
        arrays = list(map(self.half, arrays)) if workload.is_half else arrays
        return functools.partial(self.compile(function), *([weights] if weights else []), *arrays)


class Xtensor(Library):
    has_loops = has_halves = True

    def __init__(self, device, compiled):
        import xtensor as xt

        self.xp, self.device, nn = xt, xt.Device(device), xt.nn
        self.softmax, self.dense, self.relu = nn.softmax, nn.dense, nn.relu
        self.to_numpy, self.grad, self.jacobian = xt.to_numpy, xt.grad, xt.jacobian
        self.scan, self.while_loop, self.vmap = xt.scan, xt.while_loop, xt.vmap
        self.gelu, self.layer_norm, self.embedding = nn.gelu, nn.layer_norm, nn.embedding
        self.permute, self.unstack = xt.permute_dims, xt.unstack
        self.attention = functools.partial(nn.scaled_dot_product_attention, is_causal=True)
        if compiled:
            self.compile = xt.compile

    def half(self, x):
        return x.astype(self.xp.bfloat16)

    def single(self, x):
        return x.astype(self.xp.float32)

    def batch_norm(self, x, weight, bias):
        return self.xp.nn.batch_norm(x, None, None, weight, bias, training=True)

    def array(self, a):
        return self.xp.asarray(a, device=self.device, copy=True)

    def computed(self, result):
        for x in result if type(result) in (tuple, list) else (result,):
            x._storage.buffer  # noqa: B018
        return result

    def wait(self, result):
        self.xp.synchronize(self.device)

    def conv(self, x, w, stride=1):
        groups = x.shape[3] // w.shape[2]
        return self.xp.nn.conv2d(x, w, stride=stride, padding=w.shape[0] // 2, groups=groups)

    def pool(self, x, window, stride, padding):
        return self.xp.nn.max_pool2d(x, window, stride=stride, padding=padding)

    def lstm(self, x, w_input, w_hidden, bias):
        return self.xp.nn.lstm(x, w_input, w_hidden, bias)[1][0]

    def gradients(self, loss, *arrays):
        return self.xp.grad(loss, argnums=tuple(range(len(arrays))))(*arrays)

    def trainer(self, logits, weights, x, y, is_mixed):
        xt, nn = self.xp, self.xp.nn
        model = nn.Module()
        model.weights = [nn.Parameter(w) for w in weights]

        def step(model, opt, x, y):
            loss = xt.value_and_grad(lambda m: nn.cross_entropy(logits(m.weights, x), y))
            value, grads = loss(model)
            opt.step(model, grads)
            return value

        if is_mixed:
            step, opt = xt.autocast(xt.bfloat16)(step), nn.optim.AdamW(model, **ADAMW)
        else:
            opt = nn.optim.Adam(model, **ADAM)
        return functools.partial(self.compile(step), model, opt, x, y)

    def reserved_bytes(self, call):
        self.xp.release_memory(self.device)
        self.wait([call(), call()])
        return self.xp.memory_info(self.device).reserved

    def peak_bytes(self, call):
        if self.device.kind != "cuda":
            return None
        import cupy

        pool, used = self.device._backend.runtime.pool, [0]

        class Watch(cupy.cuda.MemoryHook):
            def malloc_postprocess(self, **_):
                used.append(pool.used_bytes())

        with Watch():
            call()
        return max(used)


class Arrays(Library):
    """NumPy or CuPy."""

    has_nn = False

    def __init__(self, name):
        self.xp = importlib.import_module(name)
        self.array, self.to_numpy = self.xp.asarray, getattr(self.xp, "asnumpy", np.asarray)

    def wait(self, result):
        if self.xp is not np:
            self.xp.cuda.runtime.deviceSynchronize()


class Torch(Library):
    has_halves = True

    def __init__(self, is_gpu, compiled):
        import torch

        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        self.xp, self.device = torch, "cuda" if is_gpu else "cpu"
        self.functional, self.relu = torch.nn.functional, torch.relu
        self.softmax = functools.partial(torch.softmax, dim=-1)
        self.gelu, self.embedding = self.functional.gelu, self.functional.embedding
        self.permute, self.unstack = torch.permute, torch.unbind
        self.half, self.single = torch.Tensor.bfloat16, torch.Tensor.float
        self.is_slow_to_build = is_gpu and compiled  # so it gets only the standard workloads
        if compiled:
            torch._dynamo.config.recompile_limit = 64  # all the workloads enter through one frame
            self.compile = functools.partial(torch.compile, dynamic=False)

    def supports(self, name, workload):
        is_standard = name in workloads.standard(is_gpu=True) or workload.is_half
        return super().supports(name, workload) and (is_standard or not self.is_slow_to_build)

    def array(self, a):
        x = self.xp.tensor(a, device=self.device)
        is_filter = x.ndim == 4 and x.shape[0] == x.shape[1] <= 7
        # Filters keep the layout that PyTorch wants for channels-last images.
        return x.permute(3, 0, 1, 2).contiguous().permute(1, 2, 3, 0) if is_filter else x

    def to_numpy(self, x):
        return x.detach().cpu().float().numpy()

    def wait(self, result):
        if self.device == "cuda":
            self.xp.cuda.synchronize()

    def dense(self, x, w, b):
        return self.functional.linear(x, w.T, b)

    def attention(self, *operands):
        return self.functional.scaled_dot_product_attention(*operands, is_causal=True)

    def layer_norm(self, x, weight, bias):
        return self.functional.layer_norm(x, weight.shape, weight, bias)

    def batch_norm(self, x, weight, bias):
        planes = x.permute(0, 3, 1, 2)
        return self.functional.batch_norm(planes, None, None, weight, bias, True).permute(
            0, 2, 3, 1
        )

    def conv(self, x, w, stride=1):
        planes, filters = x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1)
        geometry = stride, len(w) // 2, 1, x.shape[3] // w.shape[2]
        return self.functional.conv2d(planes, filters, None, *geometry).permute(0, 2, 3, 1)

    def pool(self, x, *geometry):
        return self.functional.max_pool2d(x.permute(0, 3, 1, 2), *geometry).permute(0, 2, 3, 1)

    def lstm(self, x, w_input, w_hidden, bias):
        start = x.new_zeros(1, len(x), len(w_hidden))
        weights = [w_input.T.contiguous(), w_hidden.T.contiguous(), bias, self.xp.zeros_like(bias)]
        return self.xp.lstm(x, (start, start), weights, True, 1, 0.0, True, False, True)[1][0]

    def gradients(self, loss, *arrays):
        return self.xp.func.grad(loss, argnums=tuple(range(len(arrays))))(*arrays)

    def trainer(self, logits, weights, x, y, is_mixed):
        torch = self.xp
        torch.backends.cudnn.benchmark |= is_mixed
        kind, options = (torch.optim.AdamW, ADAMW) if is_mixed else (torch.optim.Adam, ADAM)
        optimizer = kind([w.requires_grad_() for w in weights], fused=True, **options)

        def plain(x, y):
            return self.functional.cross_entropy(logits(weights, x), y)

        def mixed(x, y):
            with torch.autocast(self.device, torch.bfloat16):
                return self.functional.cross_entropy(logits(weights, x).flatten(0, -2), y.flatten())

        loss = self.compile(mixed if is_mixed else plain)

        def step():
            optimizer.zero_grad()
            value = loss(x, y)
            value.backward()
            optimizer.step()
            return value

        return step

    def peak_bytes(self, call):
        if self.device != "cuda":
            return None
        self.xp.cuda.reset_peak_memory_stats()
        call()
        return self.xp.cuda.max_memory_allocated()

    def reserved_bytes(self, call):
        if self.device != "cuda":
            return None
        self.xp.cuda.empty_cache()
        self.xp.cuda.reset_peak_memory_stats()
        self.wait([call(), call()])
        return self.xp.cuda.max_memory_reserved()


class Jax(Library):
    def __init__(self, is_gpu):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        os.environ["JAX_PLATFORMS"] = "cuda" if is_gpu else "cpu"
        import jax

        jax.config.update("jax_default_matmul_precision", "highest")
        self.jax, self.xp, self.compile, self.wait = jax, jax.numpy, jax.jit, jax.block_until_ready
        self.softmax, self.relu = jax.nn.softmax, jax.nn.relu
        self.array, self.to_numpy = jax.numpy.asarray, np.asarray
        self.scan, self.while_loop, self.vmap = jax.lax.scan, jax.lax.while_loop, jax.vmap
        self.grad, self.jacobian, self.is_gpu = jax.grad, jax.jacfwd, is_gpu

    def supports(self, name, workload):
        if workload.is_half:
            return not workload.trains
        return workload.dtype is np.float32  # doubles would be a switch for the whole process

    def half(self, x):
        # Its attention wants the heads after the positions.
        return (x.swapaxes(1, 2) if x.ndim == 4 else x).astype(self.xp.bfloat16)

    def single(self, x):
        return x.astype(self.xp.float32)

    def attention(self, *operands):
        way = "cudnn" if self.is_gpu else "xla"
        return self.jax.nn.dot_product_attention(*operands, is_causal=True, implementation=way)

    def in_order(self, x):
        return x.swapaxes(1, 2) if x.ndim == 4 and x.dtype == self.xp.bfloat16 else x

    def conv(self, x, w, stride=1):
        padding, layout = [(len(w) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        return self.jax.lax.conv_general_dilated(
            x, w, (stride,) * 2, padding, dimension_numbers=layout
        )

    def pool(self, x, window, stride, padding):
        sizes = ((1, n, n, 1) for n in (window, stride))
        border = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
        return self.jax.lax.reduce_window(x, -np.inf, self.jax.lax.max, *sizes, border)

    def lstm(self, x, w_input, w_hidden, bias):
        xp, sigmoid = self.xp, self.jax.nn.sigmoid

        def cell(state, gates):
            enter, forget, new, show = xp.split(gates + state[0] @ w_hidden, 4, axis=1)
            memory = sigmoid(forget) * state[1] + sigmoid(enter) * xp.tanh(new)
            return (sigmoid(show) * xp.tanh(memory), memory), None

        start = xp.zeros((len(x), len(w_hidden)))
        return self.jax.lax.scan(cell, (start, start), x.swapaxes(0, 1) @ w_input + bias)[0][0]

    def gradients(self, loss, *arrays):
        return self.jax.grad(loss, argnums=tuple(range(len(arrays))))(*arrays)

    def trainer(self, logits, weights, x, y, is_mixed):
        jax, xp, (beta1, beta2) = self.jax, self.xp, ADAM["betas"]

        def loss(weights, x, y):
            return -xp.take_along_axis(jax.nn.log_softmax(logits(weights, x)), y[:, None], 1).mean()

        @functools.partial(jax.jit, donate_argnums=0)
        def update(state, x, y):
            weights, means, squares, count = state
            value, grads = jax.value_and_grad(loss)(weights, x, y)
            means = jax.tree.map(lambda m, g: beta1 * m + (1 - beta1) * g, means, grads)
            squares = jax.tree.map(lambda v, g: beta2 * v + (1 - beta2) * g * g, squares, grads)

            def moved(w, m, v):
                scale = xp.sqrt(v / (1 - beta2**count)) + ADAM["eps"]
                return w - ADAM["lr"] * m / (1 - beta1**count) / scale

            return (jax.tree.map(moved, weights, means, squares), means, squares, count + 1), value

        state = (weights, *(jax.tree.map(xp.zeros_like, weights) for _ in range(2)), xp.ones(()))

        def step():
            nonlocal state
            state, value = update(state, x, y)
            return value

        return step


class Tinygrad(Library):
    """On OpenCL, with its JIT and no search."""

    def __init__(self, is_gpu):
        os.environ["DEV"] = "CL"
        import pyopencl
        import tinygrad
        from tinygrad.runtime import ops_cl

        from xtensor._backends.opencl.runtime import list_devices

        # tinygrad looks at the first platform only, which may be a CPU's beside the GPU's.
        kind = pyopencl.device_type.GPU if is_gpu else pyopencl.device_type.CPU
        devices = list_devices()
        device = next((each for each in devices if each.type & kind), devices[0])
        ops_cl.CLDevice.device_ids = [ctypes.cast(device.int_ptr, ops_cl.cl.cl_device_id)]
        self.tinygrad = tinygrad

    def supports(self, name, workload):
        return name in ("sum", "sum_axis1", "softmax", "matmul", "conv2d")

    def compile(self, function):
        return self.tinygrad.TinyJit(lambda *arrays: function(*arrays).realize())

    def array(self, a):
        return self.tinygrad.Tensor(a).realize()

    def to_numpy(self, x):
        return x.numpy()

    def wait(self, result):
        self.tinygrad.Device["CL"].synchronize()

    def softmax(self, x):
        return x.softmax(-1)

    def conv(self, x, w):
        planes = x.permute(0, 3, 1, 2).conv2d(w.permute(3, 2, 0, 1), padding=1)
        return planes.permute(0, 2, 3, 1).contiguous()


def make(name, is_gpu):
    """The adapter for a peer's name, or for ours as in "cuda eager" and "opencl compiled"."""
    if " " in name:
        device, mode = name.split()
        return Xtensor(device, mode == "compiled")
    if name.startswith("torch"):
        return Torch(is_gpu, name == "torch.compile")
    if name == "tinygrad":
        return Tinygrad(is_gpu)
    return Jax(is_gpu) if name == "jax.jit" else Arrays(name)
