"""Each script has one fault, and a corrected twin. The finding must name every line marked with an arrow."""

import pytest

# fmt: off
FAULTS = {}


def fault(name, kind, words, source):
    FAULTS[name] = kind, words, source


# ---- Stale gradients ----

fault("no zero_grad", "stale-gradient", "net.0.weight", """
for _ in range(2):
    «pass¦opt.zero_grad()»
    F.mse_loss(net(x), y).backward()  # <-
    nn.utils.clip_grad_norm_(net.parameters(), 0.01)
    opt.step()  # <-
""")
for name, update in {
    "no_grad": "with torch.no_grad(): w -= 0.1 * w.grad",
    "data in place": "w.data.add_(w.grad.data, alpha=-0.1)",
    "data assigned": "w.data = w.data - 0.1 * w.grad",
    "number": "w.data -= 0.1 * w.grad.item()",
    "momentum": "v.mul_(0.9).add_(w.grad); w.data -= 0.1 * v",
    "sign": "w.data -= 0.1 * w.grad.sign()",
}.items():
    fault(f"by hand, {name}", "stale-gradient", "of w was", f"""
w, v = torch.ones(1, requires_grad=True), torch.zeros(1)
for _ in range(3):
    ((w * x - y) ** 2).mean().backward()  # <-
    {update}  # <-
    «pass¦w.grad.data.zero_()»
""")
fault("closure", "stale-gradient", "zero_grad", """
opt = torch.optim.LBFGS(net.parameters(), lr=0.1, max_iter=3)
def closure():
    «pass¦opt.zero_grad()»
    loss = F.mse_loss(net(x), y)
    loss.backward()  # <-
    return loss
for _ in range(2):
    opt.step(closure)  # <-
""")
fault("the wrong optimizer is cleared", "stale-gradient", "head.weight", """
head = nn.Linear(4, 1)
other = torch.optim.Adam(head.parameters())
for _ in range(3):
    opt.zero_grad()
    «opt¦other».zero_grad(set_to_none=False)
    head(net(x)).mean().backward()
    opt.step()
    other.step()  # <-
""")
fault("step repeated", "stale-gradient", "applied twice", """
for i in range(4):
    if i % 2 == 0:
        net.zero_grad()
        net(x).sum().backward()
    «¦    »opt.step()  # <-
""")
fault("in a thread", "stale-gradient", "earlier step", """
def work():
    for _ in range(3):
        «pass¦net.zero_grad()»
        net(x).sum().backward()
        opt.step()  # <-
thread = threading.Thread(target=work)
thread.start()
thread.join()
""")

# ---- Parameters that the loss does not reach ----

for words, cut in {
    "detach()": "h.detach()",
    ".data": "h.data",
    ".numpy()": "torch.from_numpy(np.tanh(h.detach().cpu().numpy())).to(h.device)",
    ".tolist()": "torch.tensor(h.tolist())",
    ".item()": "x * (2 * h.mean().item())",
    "torch.tensor()": "torch.tensor(h)",
    "cast to integers": "h.long().float()",
    "Parameter()": "nn.Parameter(h)",
    "argmax":  "F.one_hot(h.argmax(1), 4).float()",
    "round": "h.round()",
    "gt": "(h > 0).float()",
    "detach": "h.detach().clone().requires_grad_()",
}.items():
    fault(f"cut by {words}", "unreached-parameter", words, f"""
for _ in range(2):
    h = net[0](x)
    print(h.mean().item())
    h = «{cut}¦h»  # <-
    train(F.mse_loss(net[2](h), y))
""")
fault("no_grad", "unreached-parameter", "no_grad", """
for _ in range(2):
    with torch.«no_grad¦enable_grad»():  # <-
        h = net[0](x)  # <-
    train(F.mse_loss(net[2](h), y))
    with torch.no_grad():
        net(x)
""")
fault("through a buffer", "unreached-parameter", ".item()", """
for _ in range(2):
    h, buffer = net[0](x), torch.zeros(4)
    for i in range(4):
        buffer[i] = h[0, i]«.item()¦»  # <-
    train(net[2](buffer).sum())
""")
fault("loss rewrapped", "unreached-parameter", "torch.tensor()", """
for _ in range(2):
    loss = F.mse_loss(net(x), y)
    train(«torch.tensor(loss, requires_grad=True).abs()¦loss»)  # <-
""")
fault("generator detached", "unreached-parameter", "net.0.weight", """
critic = nn.Linear(4, 1)
judge = torch.optim.SGD(critic.parameters(), lr=0.1)
for _ in range(2):
    fake = net(x)
    train(critic(fake.detach()).mean() - critic(y).mean(), judge)
    train(-critic(fake«.detach()¦»).mean())  # <-
""")
fault("cut from an update by hand", "unreached-parameter", "detach()", """
for _ in range(2):
    net[2](net[0](x)«.detach()¦»).sum().backward()  # <-
    for p in net.parameters():
        if p.grad is not None:
            p.data -= 0.1 * p.grad
    net.zero_grad()
""")
fault("cleared before the step", "unreached-parameter", "cleared between", """
for _ in range(2):
    net(x).sum().backward()
    «opt.zero_grad(); opt.step()¦opt.step(); opt.zero_grad()»  # <-
""")
fault("no backward", "unreached-parameter", "no backward pass", """
for _ in range(2):
    opt.zero_grad()
    net(x).sum()«¦.backward()»
    opt.step()  # <-
""")
fault("optimizer of another model", "unreached-parameter", "not computed from", """
model = «copy.deepcopy(net)¦net»
for _ in range(2):
    train(model(x).sum())
""")
for name, warm_up in {"at once": 0, "after training": 2}.items():
    fault(f"replaced {name}", "replaced-layer", "replaced after the optimizer", f"""
for _ in range({warm_up}):
    train(net(x).sum())
net[2] = nn.Linear(4, 2)  # <-
«pass¦opt.add_param_group(dict(params=net[2].parameters()))»
for _ in range(2):
    train(net(x).sum())
""")

# ---- Constant terms ----

for name, lines in {
    "item": "loss = loss + penalty«.item()¦»  # <-",
    "scaled": "loss += 0.1 * penalty«.item()¦»  # <-",
    "float": "loss = (loss + «float(penalty)¦penalty») / 2  # <-",
    "detached first": "loss = loss + 0.1 * penalty«.detach().item()¦»  # <-",
    "summed": "total = 0\n    for p in net.parameters():\n        total += p.norm()«.item()¦»  # <-\n"
    "    loss = loss + 0.01 * total  # <-",
    "returned": "def value(t):\n        return t.sqrt()«.item()¦»  # <-\n    loss = 0.5 * value(penalty) + loss  # <-",
    "rewrapped": "loss = loss + «torch.tensor¦torch.stack»([penalty, penalty]).sum()  # <-",
}.items():
    fault(f"constant term, {name}", "constant-loss-term", "adds nothing", f"""
for _ in range(2):
    loss, penalty = F.mse_loss(net(x), y), net[0].weight.pow(2).sum()
    {lines}
    train(loss)
""")
for name, reduced in {"mean": ".mean()", "per sample": ""}.items():
    fault(f"gradient penalty, {name}", "constant-gradient-term", "create_graph", f"""
x.requires_grad_()
for _ in range(2):
    (slope,) = torch.autograd.grad(net(x).sum(), x«¦, create_graph=True»)  # <-
    penalty = ((slope.norm(dim=1) - 1) ** 2){reduced}
    train((net(y).sum(1) + 10 * penalty).mean())  # <-
""")

# ---- NaN and infinity ----

fault("log of a negative number", "non-finite", "log made NaN in the forward pass, from input = -", """
out = net(x)«¦.abs()»
out = out.log()  # <-
train(out.mean())
""")
fault("log of zero, times zero", "non-finite", "log made an infinity (inf) in the forward pass, from input = 0", """
p = net(x).relu()«¦ + 1e-6»
logs = p.log()  # <-
train((p * logs).sum())  # <-
""")
fault("slope of sqrt", "non-finite", "derivative of sqrt made an infinity (inf) in the backward pass", """
out = net(x)
distance = ((out - out.detach()).pow(2).sum(1)«¦ + 1e-8»).sqrt()  # <-
train(distance.mean())
""")
fault("a row that is all mask", "non-finite", "softmax made NaN", """
harmless = net(x).masked_fill(torch.eye(8, 4) > 0, -math.inf).softmax(1)
mask = torch.ones(8, 4).triu(«0¦1») > 0
scores = net(x).masked_fill(mask, -math.inf)  # <-
weights = scores.softmax(1)  # <-
train((weights * harmless).sum())
""")
fault("NaN in the data", "non-finite", "came in with the data", """
data = torch.from_numpy(np.array([[1, 2, np.nan, 4]], np.float32)).to(x.device)  # <-
train(net(data«¦.nan_to_num()»).sum())
""")
fault("overflow in a step", "non-finite", "the step of net.", """
opt.param_groups[0]["lr"] = «1e38¦1e-3»
for _ in range(2):
    opt.zero_grad()
    (100 * net(x)).sum().backward()
    opt.step()  # <-
""")
fault("stopped before backward", "non-finite", "sqrt", """
for shift in (10, «-10¦10»):
    loss = (net(x) + shift).sqrt().mean()  # <-
    if torch.isnan(loss):
        break
    train(loss)
""")

# ---- Growing graphs ----

for steps in (2, 3, 40):
    fault(f"running loss, {steps} steps", "growing-graph", f"after {steps} iterations", f"""
total = 0
for _ in range({steps}):
    loss = F.mse_loss(net(x), y)
    train(loss)
    total += loss«¦.item()»  # <-
""")
fault("running loss before backward", "growing-graph", "held in", """
def epoch():
    total = torch.zeros(())
    for _ in range(5):
        loss = F.mse_loss(net(x), y)
        total = total + loss«¦.detach()»  # <-
        train(loss)
epoch(), epoch()
""")
fault("list of losses", "growing-graph", "kept from each iteration", """
def step():
    loss = F.mse_loss(net(x), y)
    train(loss)
    return loss
history = []
for _ in range(3):
    history.append(step()«¦.item()»)  # <-
""")
fault("evaluation total", "growing-graph", "no_grad", """
train(F.mse_loss(net(x), y))
def evaluate():
    total = 0
    for _ in range(6):
        total += F.mse_loss(net(torch.randn(8, 4)), y)«¦.item()»  # <-
    return float(total)
evaluate()
train(F.mse_loss(net(x), y))
""")
fault("evaluation outputs", "growing-graph", "kB", """
outputs = []
with torch.«enable_grad¦no_grad»():
    for _ in range(20):
        out = net(torch.randn(8, 4))
        outputs.append(out)  # <-
""")
fault("running mean in a module", "growing-graph", "own earlier value", """
class Tracked(nn.Module):
    mean = 0
    def forward(self, h):
        self.mean = 0.9 * self.mean + 0.1 * h.mean()«¦.detach()»  # <-
        return h
tracked = Tracked()
for _ in range(5):
    train(tracked(net(x)).sum())
""")
fault("hidden state", "growing-graph", "goes through all of it", """
h, opt = torch.zeros(8, 4), torch.optim.SGD(net[0].parameters())
for _ in range(3):
    h = torch.tanh(net[0](x) + h«¦.detach()»)  # <-
    opt.zero_grad()
    h.sum().backward(«retain_graph=True¦»)  # <-
    opt.step()
""")

# ---- Notes ----

NOTES = {"overwritten-saved-tensor", "gradient-as-constant", "needless-retain-graph", "non-leaf-grad"}
for name, (write, words) in {
    "in place": ("h.mul_(2)", "would raise"),
    "through data": ("h.data[0].zero_()", "silently wrong"),
}.items():
    fault(f"overwritten {name}", "overwritten-saved-tensor", words, f"""
h = net(x).sigmoid()  # <-
«¦h = h.clone(); »{write}  # <-
train(h.sum())
""")
fault("overwritten by the next layer", "overwritten-saved-tensor", "would raise", """
train(nn.Sequential(net, nn.Sigmoid(), nn.ReLU(inplace=«True¦False»))(x).sum())  # <-
""")
fault("overwritten through NumPy", "overwritten-saved-tensor", "through NumPy", """
batch = np.ones((8, 4), np.float32)
data = torch.from_numpy(batch«¦.copy()»)  # <-
loss = net(data).sum()  # <-
batch[:] = 0
train(loss)
""")
for name, taken in {"item": "w.grad.item()", "tensor": "w.grad.clone()"}.items():
    fault(f"gradient as a constant, {name}", "gradient-as-constant", "second-order", f"""
w = torch.tensor([2.0], requires_grad=True)
loss = (3 * w - 4) ** 2
«loss.backward(); g = {taken}¦(g,) = torch.autograd.grad(loss, w, create_graph=True)»  # <-
((w - (g + w**2) * g + 11) ** 2).backward()  # <-
""")
fault("needless retain", "needless-retain-graph", "never needed", """
for _ in range(2):
    out = net(x)
    out.sum().backward(retain_graph=True)
    out.mean().backward(«retain_graph=True¦»)  # <-
""")
fault("grad of a non-leaf", "non-leaf-grad", "retain_grad", """
h = net(x)  # <-
«pass¦h.retain_grad()»
h.sum().backward()
print(h.grad)  # <-
""")


# fmt: on


NAMES = [pytest.param(name, marks=[pytest.mark.host] * name.endswith(("NumPy", ".numpy()"))) for name in FAULTS]


@pytest.mark.filterwarnings("ignore:The .grad attribute")
@pytest.mark.parametrize("name", NAMES)
def test_the_fault_is_found_once_at_its_lines(watched, name):
    kind, words, source = FAULTS[name]
    report = watched(source)
    assert [finding.kind for finding in report.findings] == [kind], report
    (finding,) = report.findings
    assert finding.severity == ("note" if kind in NOTES else "problem")
    assert words in finding.message + str(finding), report
    assert report.marked <= {place.line for place in finding.places}, report


@pytest.mark.parametrize("name", NAMES)
def test_the_corrected_twin_is_clean(watched, name):
    report = watched(FAULTS[name][2], corrected=True)
    assert not report.findings, report


@pytest.mark.parametrize(
    ("name", "count"), [("by hand, no_grad", 2), ("cut by detach()", 2), ("constant term, item", 2)]
)
def test_occasions_are_counted(watched, name, count):
    assert watched(FAULTS[name][2]).findings[0].count == count


def test_a_harmless_line_is_not_blamed(watched):
    report = watched(FAULTS["generator detached"][2])
    assert [place.line for place in report.findings[0].places if "cut" in place.label] == list(report.marked)


def test_a_loss_that_is_wholly_rewrapped_is_both_constant_and_cut_off(watched):
    report = watched("train(torch.tensor(net(x).sum().item(), requires_grad=True))  # <-")
    assert [finding.kind for finding in report.problems] == ["constant-loss-term", "unreached-parameter"]
    assert all(finding.places[0].line in report.marked for finding in report.problems)
