# Fails if OBJECT, compiled for the instruction set SET, defines a function that another object could
# define too. The linker might pick that copy, and machines without the set would crash in it.
execute_process(COMMAND ${NM} --defined-only --extern-only ${OBJECT}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
if(NOT symbols MATCHES "${SET}")
  message(FATAL_ERROR "${OBJECT} defines nothing for ${SET}")
endif()
string(REGEX MATCHALL " [TW] [^\n]+" functions "${symbols}")
list(FILTER functions EXCLUDE REGEX "${SET}|__clang_call_terminate")
if(functions)
  message(FATAL_ERROR "${OBJECT} defines functions outside sluice::${SET}: ${functions}")
endif()
