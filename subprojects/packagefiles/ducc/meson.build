# Include only the headers of the FFT. They are under the BSD licence, and the rest of ducc is under the GPL.
project('ducc', license: 'BSD-3-Clause')

headers = declare_dependency(
  include_directories: include_directories('src', is_system: true),
  compile_args: '-DDUCC0_NO_LOWLEVEL_THREADING',
)
