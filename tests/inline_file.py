"""The model file of `inline_models`."""

import inline_models

build = inline_models.build
