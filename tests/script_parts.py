"""What the tests of scripts share."""

SGD = "opt = torch.optim.SGD(net.parameters(), lr=0.01)\n"
UPDATE = "net(x).sum().backward(); opt.step(); opt.zero_grad()"


def warnings(result):
    return {warning.kind: warning.text for warning in result.warnings}
