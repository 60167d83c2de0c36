py.extension_module(
  'dispatch',
  '../src/pullback/_kernels/dispatch.pyx',
  'binding/module.cpp',
  'runtime/allocator.cpp',
  'runtime/instruction_sets.cpp',
  'runtime/pool.cpp',
  cython_args: cython_args,
  dependencies: [numpy, dependency('threads')],
  subdir: 'pullback/_kernels',
  install: true,
)
