from stepbench.report.formats.exports import github_benchmark as render

__all__ = ["render"]
