// Adding, scaling and soft-capping.

#include "cpu/rows/pieces.h"
#include "cpu/rows/steps.h"

namespace sluice::cpu {

void RunAdd(Queue& queue, const Matrix& x, const Matrix& y, const Matrix& out) {
  const Pieces pieces(out);
  queue.ForEach(pieces.count(), pieces.values(), [=, &target = queue.target](size_t i) {
    const Matrix piece = pieces.Of(out, i);
    Floats a(target, pieces.Of(x, i)), sum(target, piece);
    Floats b(target, pieces.Of(y, i, y.rows == 1 ? 0 : pieces.RowOf(i)));
    target.rows->add(a.Read(), b.Read(), sum.data(), piece.cols);
    sum.Write();
  });
}

void RunScale(Queue& queue, float factor, float cap, const Matrix& x, const Matrix& out) {
  const Pieces pieces(out);
  queue.ForEach(pieces.count(), pieces.values(), [=, &target = queue.target](size_t i) {
    const Matrix piece = pieces.Of(out, i);
    Floats from(target, pieces.Of(x, i)), to(target, piece);
    target.rows->scale(from.Read(), factor, cap, to.data(), piece.cols);
    to.Write();
  });
}

}  // namespace sluice::cpu
