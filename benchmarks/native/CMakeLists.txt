add_executable(headrace_table_bench EXCLUDE_FROM_ALL tables.cc)
target_link_libraries(headrace_table_bench PRIVATE
  headrace headrace_internal package::libcuckoo-dev package::libabsl-dev)
# The peers are compiled into it, so they get all that the compiler and this CPU can do.
target_compile_options(headrace_table_bench PRIVATE -O3 -march=native)
headrace_use_private_libraries(headrace_table_bench $ORIGIN/../lib)

add_executable(headrace_product_bench EXCLUDE_FROM_ALL products.cc)
target_link_libraries(headrace_product_bench PRIVATE headrace headrace_internal)
headrace_use_private_libraries(headrace_product_bench $ORIGIN/../lib)
