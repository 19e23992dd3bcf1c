// c0 + c1 x + c2 x^2 + ...
template <class D, class V, class... Rest>
SLUICE_FORMULA V Horner(D d, [[maybe_unused]] V x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Set(d, c0);
  } else {
    return MulAdd(Horner(d, x, rest...), x, Set(d, c0));
  }
}
