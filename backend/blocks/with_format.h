// Calls visit(F()) with the format of that dtype. Include this after all.h, in the same namespace.
template <class Visit>
void WithFormat(sluice_dtype dtype, const Visit& visit) {
#define SLUICE_VISIT(name, values, bytes) \
  if (dtype == SLUICE_##name) return visit(name());
  SLUICE_BLOCK_FORMATS(SLUICE_VISIT)
#undef SLUICE_VISIT
  Fail(SLUICE_UNSUPPORTED, "dtype %d is not a block format", dtype);
}
