#     python make_libraries.py lib
#     cmake -B build -DMCUPROF_PROFILE=ON && cmake --build build
#     build/two_models | mcuprof report -
cmake_minimum_required(VERSION 3.13)
project(two_models C)

add_subdirectory(lib/detector)
add_subdirectory(lib/spotter)
target_compile_definitions(detector PUBLIC DETECTOR_ARENA=shared_arena)
target_compile_definitions(spotter PUBLIC SPOTTER_ARENA=shared_arena)

add_executable(two_models main.c board_host.c)
target_link_libraries(two_models detector spotter)
