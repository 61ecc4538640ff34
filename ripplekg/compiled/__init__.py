"""The toolkit of compiled code: the JIT, arrays, lists and strings. It knows no graph."""
