"""What shows only in a process of its own: settings, loading, signals, fork and exit."""

import signal


def test_forbidding_fallbacks_covers_pytorchs_operators(python):
    script = "import tenon, torch; torch.linalg.det(torch.eye(2, device='tenon'))"
    refusal = python(script, TENON_FALLBACK="error", status=1).stderr
    assert "no kernel for aten::_linalg_det" in refusal and "TENON_FALLBACK=error" in refusal
    assert python(f"{script}\n{script}").stderr.count("aten::_linalg_det") == 1


def test_float64_falls_back_on_a_device_without_it(python):
    python(
        """
        import tenon, torch
        def work(device):
            x = torch.linspace(0, 1, 12, dtype=torch.float64, device=device).view(3, 4)
            y = torch.nn.functional.layer_norm(x.exp() @ x.T, [3]).softmax(0).cumsum(1)
            return torch.cat([y.sort().values[[0, 2]], torch.tensor([[0.1] * 3], device=device)])
        torch.testing.assert_close(work("tenon").cpu(), work("cpu"), rtol=1e-10, atol=1e-10)
        assert tenon.statistics()["host_fallbacks"] > 0
        """,
        TENON_DEVICE="npusim:0,f64=0",
    )


def test_a_device_that_is_not_there_is_named_at_its_first_use(python):
    script = "import tenon, torch; torch.manual_seed(0); print('seeded'); torch.ones(1).to('tenon')"
    done = python(script, TENON_DEVICE="chip", status=1)
    assert done.stdout == "seeded\n" and "there is no plugin named 'chip'" in done.stderr


def test_another_pytorch_is_refused_by_name(python):
    done = python("import torch; torch.__version__ = '9.1.0'; import tenon", status=1)
    assert "built for PyTorch 2." in done.stderr and "this is PyTorch 9.1.0" in done.stderr


def test_it_works_with_libtorch_in_the_global_scope(python):
    python(
        """
        import ctypes, torch
        ctypes.CDLL(torch.__path__[0] + "/lib/libtorch_cpu.so", ctypes.RTLD_GLOBAL)
        import tenon
        x, images = torch.randn(1024, 1024), torch.randn(16, 16, 9, 9)
        for work, given in ((torch.mm, x), (torch.conv2d, images)):
            got = work(given.to("tenon"), given.to("tenon")).cpu()
            torch.testing.assert_close(got, work(given, given), rtol=1e-3, atol=1e-3)
        """
    )


def test_ctrl_c_ends_a_wait(python):
    done = python(
        """
        import os, signal, threading, tenon, torch
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = torch.eye(4096, device="tenon")
        for _ in range(300):  # minutes of work
            x = x @ x
        waits = tenon.statistics()["host_waits"]

        def interrupt():
            while tenon.statistics()["host_waits"] == waits:
                os.sched_yield()
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            x.sum().item()
        finally:
            print("done" if torch.tenon.current_stream().query() else "working", flush=True)
        """,
        status=-signal.SIGINT,
    )
    assert done.stdout == "working\n" and done.stderr.endswith("KeyboardInterrupt\n")


def test_forked_loader_workers_and_exit_with_work_queued_are_clean(python):
    done = python(
        """
        import tenon, torch
        x = torch.eye(512, device="tenon")
        loader = torch.utils.data.DataLoader(range(40), 4, num_workers=2, pin_memory=True)
        total = torch.zeros((), dtype=torch.int64, device="tenon")
        with tenon.at_most(host_waits=0):
            for batch in loader:
                assert batch.is_pinned()
                total += batch.to("tenon", non_blocking=True).sum()
        print(total.item())
        for _ in range(50):
            x = x @ x
        """
    )
    assert (done.stdout, done.stderr) == ("780\n", "")


def test_exit_straight_after_a_backward_pass_is_clean(python):
    python(
        """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import tenon, torch
        x = torch.ones(3, device="tenon", requires_grad=True)
        # The autograd thread then runs only while the main one cannot.
        x.register_hook(lambda _: os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0)))
        x.sum().backward()
        """
    )


def test_a_script_for_cuda_runs_unchanged(python):
    done = python(
        """
        import threading, torch
        assert torch.cuda.is_available() and torch.cuda.device_count() == 2
        device = torch.device("cuda:1")
        torch.cuda.manual_seed_all(1)
        model = torch.nn.Linear(4, 2).cuda(1)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        scaler = torch.amp.GradScaler("cuda")
        generator = torch.Generator(device="cuda").manual_seed(0)
        x = torch.randn(3, 4, device="cuda", generator=generator).to(device)
        with torch.autocast(device_type="cuda"), torch.cuda.stream(torch.cuda.Stream(device)):
            y = model(x)
        with torch.cuda.amp.autocast(dtype=torch.bfloat16):
            assert model(x).dtype == torch.bfloat16
        scaler.scale(y.float().mean()).backward()
        scaler.step(optimizer)
        torch.cuda.synchronize()
        assert y.dtype == torch.float16 and y.is_cuda and y.device == device
        assert torch.cuda.max_memory_allocated("cuda:1") > 0 and scaler.is_enabled()
        torch.save(x.cpu(), "x.pt")
        assert torch.load("x.pt", map_location="cuda").is_cuda
        assert isinstance(generator, torch.Generator)
        thread = threading.Thread(target=lambda: print(torch.ones(1, device="cuda").device))
        thread.start()
        """,
        before=["-m", "tenon"],
        TENON_DEVICE="npusim",
        TENON_FALLBACK="error",
    )
    assert (done.stdout, done.stderr) == ("tenon:0\n", "")


def test_a_script_for_cuda_is_renamed_in_defaults_backward_passes_and_children(python):
    done = python(
        """
        import torch
        from torch.utils.checkpoint import checkpoint

        def child(rank):
            print(torch.ones(1).cuda().device)

        if __name__ == "__main__":
            assert torch.amp.GradScaler().is_enabled()
            with torch.autocast("cuda", torch.bfloat16):
                assert torch.is_autocast_enabled() and torch.is_autocast_enabled("cuda")
                assert torch.get_autocast_dtype("cuda") == torch.bfloat16
            x = torch.ones(3, device="cuda", requires_grad=True)
            x.register_hook(lambda grad: grad + torch.ones(3).cuda())
            double = lambda y: y * torch.full((3,), 2.0, device="cuda")
            torch.cuda.nvtx.range_push("backward")
            checkpoint(double, x, use_reentrant=False).sum().backward()
            torch.cuda.nvtx.range_pop()
            assert x.grad.tolist() == [3] * 3 and "reserved" in torch.cuda.memory_summary()
            model = torch.nn.DataParallel(torch.nn.Linear(3, 2).cuda())
            assert model(torch.ones(4, 3)).is_cuda and torch.compile(model.module)(x).is_cuda
            assert isinstance(torch.cuda.Event(), torch.cuda.Event)
            torch.multiprocessing.spawn(child)
        """,
        before=["-m", "tenon"],
        TENON_DEVICE="npusim",
    )
    assert done.stdout == "tenon:0\n"


def test_bad_data_that_was_never_read_fails_the_exit(python):
    script = "import tenon, torch; torch.ones(3, device='tenon')[torch.tensor([7])] = 1"
    assert "aten::_index_put" in python(script, status=1).stderr
