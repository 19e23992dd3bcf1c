# Fails if NVCC, given FLAGS, makes approximate or flushing PTX of plain arithmetic. nvcc defines no
# macro for --use_fast_math, so its output is the only witness.

file(WRITE canary.cu "__global__ void Canary(float* x) { x[0] = sqrtf(x[1] / x[2]) * x[3]; }\n")
separate_arguments(flags NATIVE_COMMAND "${FLAGS}")
if(HOST)
  list(APPEND flags -ccbin ${HOST})
endif()
execute_process(COMMAND ${NVCC} ${flags} -ptx canary.cu -o canary.ptx COMMAND_ERROR_IS_FATAL ANY)
file(READ canary.ptx ptx)
if(ptx MATCHES "[a-z0-9.]+\\.(ftz|approx|full)\\.f32")
  message(FATAL_ERROR
    "Sluice refuses --use_fast_math and its parts (--ftz=true, --prec-div=false, "
    "--prec-sqrt=false), but nvcc has emitted ${CMAKE_MATCH_0}. Its flags come from:\n"
    "  CMAKE_CUDA_FLAGS: ${FLAGS}\n"
    "  NVCC_PREPEND_FLAGS: $ENV{NVCC_PREPEND_FLAGS}\n"
    "  NVCC_APPEND_FLAGS: $ENV{NVCC_APPEND_FLAGS}")
endif()
