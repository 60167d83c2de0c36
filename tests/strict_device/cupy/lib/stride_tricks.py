from cupy._shaping import as_strided, sliding_window_view

__all__ = ["as_strided", "sliding_window_view"]
