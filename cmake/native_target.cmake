# sluice_native_targets(RESULT CPUINFO): the best default x86 target for the CPU that Linux describes
# in the file CPUINFO. RESULT is left alone if there is no such file, or the CPU is not x86.
function(sluice_native_targets result cpuinfo)
  if(NOT EXISTS "${cpuinfo}")
    return()
  endif()
  file(STRINGS "${cpuinfo}" flags REGEX "^flags" LIMIT_COUNT 1)
  file(STRINGS "${cpuinfo}" amd REGEX "^vendor_id.*AuthenticAMD" LIMIT_COUNT 1)
  string(REGEX REPLACE "[ \t]+" ";" flags "${flags}")

  # All that Highway's targets.cc requires of each target, beyond the one before, in Linux's names.
  # A virtual machine may hide any one of these.
  set(needs_sse2 sse sse2)
  set(needs_sse4 pni ssse3 sse4_1 sse4_2 pclmulqdq aes)
  set(needs_avx2 avx avx2 abm bmi1 bmi2 fma f16c)
  set(needs_avx3 avx512f avx512vl avx512dq avx512bw avx512cd)
  set(needs_avx3_dl
    avx512_vnni vpclmulqdq avx512vbmi avx512_vbmi2 vaes avx512_vpopcntdq avx512_bitalg gfni)
  set(needs_avx3_zen4 avx512_bf16)
  set(best "")
  foreach(target IN ITEMS sse2 sse4 avx2 avx3 avx3_dl avx3_zen4)
    set(missing ${needs_${target}})
    list(REMOVE_ITEM missing ${flags} "")
    if(missing)
      break()
    endif()
    set(best ${target})
  endforeach()

  # On Intel, cpu/targets.cc runs avx3_zen4 only with AVX512-FP16. An old kernel does not list that
  # flag even if the CPU has it, so build for both cases.
  if(best STREQUAL "avx3_zen4" AND NOT amd AND NOT "avx512_fp16" IN_LIST flags)
    list(APPEND best avx3_dl)
  endif()
  if(best)
    set(${result} ${best} PARENT_SCOPE)
  endif()
endfunction()
