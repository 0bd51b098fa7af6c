from stepbench.report.formats.exports import write_tensorboard as write

__all__ = ["write"]
