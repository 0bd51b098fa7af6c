"""No module imports itself through others, even inside a function. Imports for types alone do not count."""

import graphlib

import grimp


def test_there_is_no_import_circle():
    graph = grimp.build_graph("stepbench", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(graph.modules) > 100
