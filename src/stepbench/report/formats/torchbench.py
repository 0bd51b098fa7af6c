from stepbench.report.formats.exports import torchbench as render

__all__ = ["render"]
