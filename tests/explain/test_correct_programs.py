"""Programs that look like faults, and are not."""

import pytest

PROGRAMS = {
    "micro-batches": """
        for i in range(9):
            (F.mse_loss(net(x), y) / 3).backward()
            print(net[0].weight.grad.norm().item())
            if i % 3 == 2:
                nn.utils.clip_grad_norm_(net.parameters(), 0.1)
                opt.step()
                opt.zero_grad(set_to_none=False)
    """,
    "GAN with weight clipping": """
        critic = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.LeakyReLU(0.2, True), nn.Linear(4, 1))
        judge = torch.optim.RMSprop(critic.parameters())
        for _ in range(4):
            critic.zero_grad()
            critic(y).mean().backward()
            fake = net(x)
            (-critic(fake.detach()).mean()).backward()
            judge.step()
            train(critic(fake).mean())
            for p in critic.parameters():
                p.data.clamp_(-0.1, 0.1)
    """,
    "target network and EMA": """
        target = copy.deepcopy(net)
        schedule = torch.optim.lr_scheduler.StepLR(opt, 2)
        for _ in range(4):
            with torch.no_grad():
                best = target(y).gather(1, net(y).argmax(1, keepdim=True))
            train(F.smooth_l1_loss(net(x)[:, :1], 1 + 0.9 * best))
            schedule.step()
            for slow, fast in zip(target.parameters(), net.parameters()):
                slow.data.copy_(0.9 * slow.data + 0.1 * fast.data)
    """,
    "truncated backpropagation": """
        h = torch.zeros(8, 4)
        for length in (3, 5, 20):
            h, loss, logged, states = h.detach(), 0, 0, []
            for _ in range(length):
                h = net(x + h)
                states.append(h)
                loss += F.mse_loss(h, y)
                logged = logged + h.abs().mean()
            train(loss)
    """,
    "recurrent evaluation without no_grad": """
        class Unrolled(nn.Module):
            def forward(self, h):
                outputs = []
                for _ in range(10):
                    h = net(h)
                    outputs.append(h)
                return torch.stack(outputs)
        model, lstm = Unrolled(), nn.LSTM(4, 4)
        for _ in range(5):
            print(lstm(model(x))[0].mean().item())
    """,
    "a recurrent loss, evaluated before training": """
        def unrolled():
            h, loss = x, 0
            for _ in range(12):
                h = net(h)
                loss = loss + F.mse_loss(h, y)
            return loss
        print(unrolled().item())
        train(unrolled())
    """,
    "layers in a loop, evaluated": """
        layers = [nn.Linear(4, 4) for _ in range(6)]
        for _ in range(4):
            h, features = x, []
            for layer in layers:
                h = layer(h).relu() + h
                features.append(h)
            print(h.sum().item(), sum(p.norm() for p in net.parameters()))
    """,
    "frozen layers": """
        net[0].requires_grad_(False)
        for i in range(4):
            train(net(x).sum())
            net[0].requires_grad_(i > 1)
    """,
    "features under no_grad": """
        opt = torch.optim.Adam(net[2].parameters())
        for _ in range(3):
            with torch.no_grad():
                h = net[0](x)
            train(net[2](h).sum(), opt)
    """,
    "a layer frozen by clearing its gradient": """
        for _ in range(3):
            opt.zero_grad()
            net(x).sum().backward()
            net[0].weight.grad = None
            opt.step()
    """,
    "first-order MAML on copies": """
        for _ in range(3):
            for p in net.parameters():
                p.grad = torch.zeros_like(p)
            for task in range(3):
                fast = copy.deepcopy(net)
                for _ in range(2):
                    train(fast(x).sum(), torch.optim.SGD(fast.parameters(), lr=0.1))
                fast(y).sum().backward()
                for p, q in zip(net.parameters(), fast.parameters()):
                    p.grad += q.grad
            opt.step()
    """,
    "a few outputs kept, and numbers collected": """
        def score(out):
            return out.mean().item()
        scores = []
        for i in range(6):
            out = net(x)
            first = out if i == 0 else first
            scores.append(score(out))
            train(out.sum())
    """,
    "heads in turn": """
        for i in range(4):
            train(net[2 * (i % 2)](x).sum())
    """,
    "adversarial examples": """
        for _ in range(3):
            delta = torch.zeros_like(x, requires_grad=True)
            for _ in range(4):
                F.mse_loss(net(x + delta), y).backward()
                delta.data = (delta + 0.01 * delta.grad.sign()).clamp(-0.1, 0.1).detach()
                delta.grad.zero_()
            seen = x.clone().requires_grad_()
            (slope,) = torch.autograd.grad(F.mse_loss(net(seen), y), seen)
            train(F.mse_loss(net(x + delta.detach()), y) + net(seen + 0.1 * slope / slope.norm()).mean())
    """,
    "first-order MAML, then testing": """
        def error(w):
            return F.linear(F.linear(x, w[0], w[1]), w[2], w[3]).mean()
        def adapted(steps):
            fast = list(net.parameters())
            for _ in range(steps):
                fast = [w - 0.01 * g for w, g in zip(fast, torch.autograd.grad(error(fast), fast))]
            return fast
        for _ in range(3):
            train(sum(error(adapted(3)) for _ in range(4)))
        print(error(adapted(12)).item())
    """,
    "sharpness-aware steps by hand": """
        for _ in range(3):
            F.mse_loss(net(x), y).backward()
            with torch.no_grad():
                scale = 0.05 / torch.stack([p.grad.norm() for p in net.parameters()]).norm()
                moves = [p.grad * scale for p in net.parameters()]
                for p, move in zip(net.parameters(), moves):
                    p.add_(move)
            opt.zero_grad()
            F.mse_loss(net(x), y).backward()
            with torch.no_grad():
                for p, move in zip(net.parameters(), moves):
                    p.sub_(move)
            opt.step()
            opt.zero_grad()
    """,
    "an optimizer around an optimizer": """
        class Sharp(torch.optim.Optimizer):
            def __init__(self, params):
                super().__init__(params, {})
                self.inner = torch.optim.Adam(self.param_groups)
            @torch.no_grad()
            def step(self, closure):
                old = {p: p.data.clone() for p in self.param_groups[0]["params"]}
                for p in old:
                    p.add_(p.grad.mul_(0.05))
                self.zero_grad()
                torch.enable_grad()(closure)()
                for p in old:
                    p.data = old[p]
                self.inner.step()
                self.zero_grad()
        sharp, closure = Sharp(net.parameters()), lambda: net(x).sum().backward()
        for _ in range(3):
            closure()
            sharp.step(closure)
    """,
    "an adversarial gradient added to the clean one": """
        weight = net[0].weight
        for _ in range(3):
            net(x).sum().backward()
            backup = weight.data.clone()
            weight.data.add_(0.1 * weight.grad / weight.grad.norm())
            net(x).sum().backward()
            weight.data = backup
            opt.step()
            opt.zero_grad()
    """,
    "steps that only drive a scheduler": """
        schedule = torch.optim.lr_scheduler.StepLR(opt, 2)
        for _ in range(3):
            opt.step()
            schedule.step()
    """,
    "lazy layers": """
        lazy = nn.LazyLinear(2)
        opt = torch.optim.Adam(lazy.parameters())
        for _ in range(3):
            train(lazy(x).sum(), opt)
    """,
    "line search": """
        opt = torch.optim.LBFGS(net.parameters(), max_iter=4, line_search_fn="strong_wolfe")
        def closure():
            opt.zero_grad()
            loss = F.mse_loss(net(x), y)
            loss.backward()
            return loss
        for _ in range(4):
            opt.step(closure)
    """,
    "two optimizers share a gradient": """
        other = torch.optim.Adam(net[0].parameters())
        for _ in range(3):
            train(net(x).sum())
            other.step()
    """,
    "gradients assigned": """
        for i in range(6):
            for p, g in zip(net.parameters(), torch.autograd.grad(net(x).sum(), list(net.parameters()))):
                if i < 3:
                    p.grad = g
                else:
                    p.grad.copy_(g)
            opt.step()
    """,
    "steps inside backward": """
        own = {p: torch.optim.SGD([p], lr=0.1) for p in net.parameters()}
        def update(p):
            own[p].step()
            own[p].zero_grad(set_to_none=False)
        for p in own:
            p.register_post_accumulate_grad_hook(update)
        for _ in range(3):
            net(x).sum().backward()
    """,
    "masks of -inf, and NaN that is selected away": """
        mask = torch.full((8, 4), -math.inf).triu(1)
        for _ in range(3):
            out = net(x)
            loss = (out + mask).softmax(1).pow(2).sum() + (out + mask).logsumexp(1).sum()
            loss = loss + F.cross_entropy(out + mask, torch.zeros(8).long()) + torch.where(out > 0, out.log(), 0).sum()
            print((out + mask).min().item(), torch.tensor([]).mean())
            train(loss)
    """,
    "numbers for logging and scaling": """
        total, best, offset = 0, None, 2.0
        for i in range(6):
            out = net(x)
            first = out.pow(2).mean()
            total += first.item()
            scale, shift = out.abs().max().item(), out.max().item()
            loss = (out / scale).mean() + offset + first / first.item() + 1e-8
            loss = loss + (shift + (out - shift).exp().sum().log())
            train(loss)
            best = loss if i == 1 else best
            loss = loss.item()
    """,
    "a round number that is also logged": """
        w = torch.tensor(2.0, requires_grad=True)
        print(w.item())
        (w * w + 2.0).backward()
    """,
    "policy gradient": """
        baseline = 0.0
        for _ in range(3):
            log_probs, rewards = [], []
            for t in range(6):
                logits = net(x[t])
                action = logits.argmax().item()
                log_probs.append(logits.log_softmax(0)[action])
                rewards.append(logits[action].item() - baseline)
            baseline = 0.9 * baseline + 0.1 * sum(rewards)
            train(-(torch.stack(log_probs) * torch.tensor(rewards)).sum())
    """,
    "straight-through": """
        for _ in range(3):
            h = net[0](x)
            train(net[2](h + (h.round() - h).detach()).sum() + (h + (h.sign() - h).detach()).sum())
    """,
    "Functions, checkpoints and transforms": """
        from pullback.utils.checkpoint import checkpoint
        class Sine(torch.autograd.Function):
            @staticmethod
            def forward(ctx, h):
                ctx.save_for_backward(h)
                return torch.from_numpy(np.sin(h.detach().cpu().numpy())).to(h.device)
            @staticmethod
            def backward(ctx, g):
                return g * ctx.saved_tensors[0].cos()
        for _ in range(4):
            slopes = torch.func.vmap(torch.func.jacrev(net))(x)
            train(Sine.apply(checkpoint(net, x)).sum() + slopes.pow(2).sum())
        torch.autograd.functional.hessian(lambda v: net(v).sum(), x[0])
        assert torch.autograd.gradcheck(Sine.apply, x.double().requires_grad_())
    """,
    "a backward pass for each loss": """
        for _ in range(4):
            opt.zero_grad()
            h = x
            for last in (False, False, False, True):
                h = net(h)
                h.sum().backward(retain_graph=not last)
            opt.step()
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_problem_is_reported(watched, name):
    report = watched(PROGRAMS[name])
    expected = {"gradient-as-constant"} if name.startswith(("first-order MAML, ", "adversarial")) else set()
    assert {finding.kind for finding in report.findings} == expected, report
