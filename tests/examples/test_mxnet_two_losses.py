import re


def test_it_learns_and_three_ways_of_backward_agree(run):
    result = run("mxnet_two_losses", "--steps", 150, "--show-mistake")
    assert result.figures("held-out accuracy")[0] > 0.85
    before, after = result.figures("reconstruction loss")
    assert after < 0.5 * before
    summed, added, overwritten = map(float, re.findall(r"difference of .*: (.*)", result.output))
    assert max(summed, added) < 1e-5 and overwritten > 0.1
    assert result.drew("mxnet_two_losses.png")
