cmake_minimum_required(VERSION 3.18)
project(eform LANGUAGES CXX)

if(MSVC)
  message(FATAL_ERROR "The engine needs the vector types of g++ or clang++; on Windows, use MinGW")
endif()

include(CheckCXXCompilerFlag)
include(CheckCXXSourceCompiles)
include(GNUInstallDirs)
find_package(Threads REQUIRED)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(. include)
add_compile_definitions(EFORM_BUILDING)
# Link-time optimisation could mix the instruction sets.
add_compile_options(-O2 -ffp-contract=fast -fno-math-errno -fno-lto -Wno-psabi)

# On Zen, g++ would not fuse a lone chain of sums, and a row would round by its place in a tile.
check_cxx_compiler_flag("-Werror --param=avoid-fma-max-bits=0" HAS_FMA_LIMIT)
if(HAS_FMA_LIMIT)
  add_compile_options(--param=avoid-fma-max-bits=0)
endif()

add_library(eform SHARED api.cpp model_file.cpp team.cpp)
target_link_libraries(eform PRIVATE Threads::Threads)

# The linker keeps its first copy of a function that several objects share, such as one of
# std::vector's. So these go from the oldest instruction set to the newest.
function(add_kernels name)
  add_library(${name} OBJECT kernels/kernels.cpp)
  target_compile_definitions(${name} PRIVATE TARGET=${name})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_sources(eform PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

add_kernels(baseline)
check_cxx_source_compiles("int main() { return __x86_64__; }" IS_X86)
if(IS_X86)
  set(AVX2 -mavx2 -mfma -mtune=haswell)
  if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND AVX2 -Wa,-muse-unaligned-vector-move)  # g++ does not align Windows' stack for AVX
  endif()
  set(AVX512 ${AVX2} -mavx512f -mavx512vl -mavx512bw -mavx512dq)
  check_cxx_source_compiles(
    "int main() { return __builtin_cpu_supports(\"avx512bf16\"); }" HAS_BF16)
  if(HAS_BF16)
    list(APPEND AVX512 -mavx512bf16)
    target_compile_definitions(eform PRIVATE EFORM_BF16)
  endif()
  check_cxx_source_compiles(
    "int main() { asm(\"tilerelease\"); return __builtin_cpu_supports(\"amx-bf16\"); }" HAS_AMX)
  if(HAS_AMX)
    list(APPEND AVX512 -mamx-tile -mamx-bf16)
  endif()
  add_kernels(avx2 ${AVX2})
  add_kernels(avx512 ${AVX512})
  target_compile_definitions(eform PRIVATE EFORM_X86)
endif()

if(WIN32)
  target_link_options(eform PRIVATE -static)  # Python would not find MinGW's own libraries
elseif(NOT APPLE)
  target_link_options(eform PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/exports.map")
endif()

# EFORM_PACKAGE names the Python package's folder, which takes the library alone.
if(EFORM_PACKAGE AND WIN32)
  install(TARGETS eform RUNTIME DESTINATION ${EFORM_PACKAGE}/native ARCHIVE EXCLUDE_FROM_ALL)
elseif(EFORM_PACKAGE)
  install(TARGETS eform LIBRARY DESTINATION ${EFORM_PACKAGE}/native)
else()
  install(TARGETS eform)
  install(FILES include/eform.h TYPE INCLUDE)
endif()
