# -O3 only grows this code, whose vectors are explicit. Results must not depend on where the compiler would fuse a
# multiplication with an addition.
kernel_args = ['-O2', '-ffp-contract=off', '-fopenmp-simd']
kernel_args += meson.get_compiler('cpp').get_supported_arguments('-Wno-psabi', '-Wno-subobject-linkage')

# Parsing headers would otherwise take half of the build's time.
few_units = ['unity=on', 'unity_size=6']

kernel_sources = files(
  'kernels/attention.cpp',
  'kernels/casts.cpp',
  'kernels/conv.cpp',
  'kernels/conv_planes.cpp',
  'kernels/conv_stacks.cpp',
  'kernels/conv_taps.cpp',
  'kernels/conv_tiles.cpp',
  'kernels/conv_windows.cpp',
  'kernels/copy.cpp',
  'kernels/matmul.cpp',
  'kernels/narrow_products.cpp',
  'kernels/norms.cpp',
  'kernels/optimizers.cpp',
  'kernels/panel.cpp',
  'kernels/pooling.cpp',
  'kernels/recurrent.cpp',
  'kernels/reductions.cpp',
  'kernels/rows.cpp',
  'kernels/softmax.cpp',
  'kernels/sparse.cpp',
  'kernels/twister.cpp',
  'kernels/factorizations.cpp',
  'kernels/small_matrices.cpp',
  'kernels/distances.cpp',
  'kernels/ranking.cpp',
  'kernels/statistics.cpp',
  'kernels/complex.cpp',
  'kernels/gamma_slope.cpp',
  'kernels/grid_sample.cpp',
  'kernels/labels.cpp',
  'kernels/maxima.cpp',
  'kernels/resampling.cpp',
  'kernels/group_norm.cpp',
  'kernels/mean_losses.cpp',
)

ducc = subproject('ducc', required: get_option('ducc'))
# -O3 doubles the speed of a single line, for which ducc has scalar loops. With sanitizers it would take many minutes.
ducc_level = get_option('b_sanitize') == 'none' ? '-O3' : '-O0'
fourier_binding = ducc.found() ? ['binding/fourier.cpp'] : []

# Oldest first: of an inline function that several builds share, the linker keeps the first copy, which all can run.
instruction_sets = [['baseline', []]]
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-mf16c']
  instruction_sets += [['avx2', avx2], ['avx512', avx2 + ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl', '-mavx512bf16']]]
endif

kernel_builds = []
foreach instruction_set : instruction_sets
  kernel_builds += static_library(
    'kernels_' + instruction_set[0],
    kernel_sources,
    include_directories: '../src',  # for the pointwise table, which ships in the wheel
    cpp_args: kernel_args + instruction_set[1] + ['-DISA=' + instruction_set[0]],
    gnu_symbol_visibility: 'inlineshidden',
    override_options: few_units,
    pic: true,
  )
  # The largest unit stands alone, so that it compiles beside the others.
  kernel_builds += static_library(
    'pointwise_' + instruction_set[0],
    'kernels/pointwise.cpp',
    'kernels/integer_reductions.cpp',
    include_directories: '../src',
    cpp_args: kernel_args + instruction_set[1] + ['-DISA=' + instruction_set[0]],
    gnu_symbol_visibility: 'inlineshidden',
    pic: true,
  )
  if ducc.found()
    kernel_builds += static_library(
      'fourier_' + instruction_set[0],
      'kernels/fft_plan.cpp',
      'kernels/fourier.cpp',
      cpp_args: kernel_args + [ducc_level] + instruction_set[1] + ['-DISA=' + instruction_set[0]],
      dependencies: ducc.get_variable('headers'),
      gnu_symbol_visibility: 'inlineshidden',
      pic: true,
    )
  endif
endforeach

# The bindings share the table of NumPy's functions that dispatch.pyx imports.
binding_args = ['-O2', '-DPY_ARRAY_UNIQUE_SYMBOL=pullback_numpy_api']

# Their loops run over a few axes, for which vectors and calls of memcpy cost more than they save.
short_loops = meson.get_compiler('cpp').get_supported_arguments('-fno-tree-slp-vectorize', '-fno-tree-loop-distribute-patterns')

bindings = static_library(
  'bindings',
  'binding/arguments.cpp',
  'binding/arrays.cpp',
  'binding/attention.cpp',
  'binding/factorizations.cpp',
  'binding/fusion.cpp',
  'binding/gather.cpp',
  'binding/iteration.cpp',
  'binding/masks.cpp',
  'binding/memory.cpp',
  'binding/module.cpp',
  'binding/norms.cpp',
  'binding/optimizers.cpp',
  'binding/planner.cpp',
  'binding/pointwise.cpp',
  'binding/products.cpp',
  'binding/ranges.cpp',
  'binding/recurrent.cpp',
  'binding/reductions.cpp',
  'binding/rows.cpp',
  'binding/scans.cpp',
  'binding/sparse.cpp',
  'binding/twister.cpp',
  'binding/windows.cpp',
  'binding/geometry.cpp',
  'binding/ranking.cpp',
  'binding/statistics.cpp',
  'binding/labels.cpp',
  'binding/resampling.cpp',
  'runtime/allocator.cpp',
  'runtime/instruction_sets.cpp',
  'runtime/pool.cpp',
  'binding/complex.cpp',
  fourier_binding,
  'binding/integer_reductions.cpp',
  'binding/sparse_patterns.cpp',
  cpp_args: binding_args + short_loops + ['-DNO_IMPORT_ARRAY'],
  dependencies: [numpy, py.dependency()],
  gnu_symbol_visibility: 'inlineshidden',
  override_options: few_units,
  pic: true,
)

py.extension_module(
  'dispatch',
  '../src/pullback/_kernels/dispatch.pyx',
  cpp_args: binding_args,
  cython_args: cython_args,
  link_whole: [bindings] + kernel_builds,
  dependencies: [numpy, dependency('threads')],
  subdir: 'pullback/_kernels',
  install: true,
)
