"""Why a case is slower, from profiles of both sides."""
