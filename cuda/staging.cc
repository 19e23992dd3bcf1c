#include "cuda/staging.h"

#include <algorithm>

namespace sluice::cuda {
namespace {

// Of the widest matrix. Large enough to hide a launch, and small enough that most of a call
// overlaps.
constexpr size_t kPieceBytes = size_t{4} << 20;

}  // namespace

Staging::~Staging() {
  for (const Lane& lane : lanes_) {
    if (lane.queue.stream != nullptr) cudaStreamDestroy(lane.queue.stream);
  }
}

Staging::Lane& Staging::Open(Lane& lane) {
  if (lane.queue.stream == nullptr) {
    Check(cudaStreamCreateWithFlags(&lane.queue.stream, cudaStreamNonBlocking), "create a stream");
  }
  return lane;
}

void Staging::Send(Lane& lane, const Matrices& piece, const void* launch, Launcher launcher) {
  // One layout serves both buffers, so all the inputs cross in one copy.
  Matrices pinned;
  std::array<size_t, kOut + 2> offsets{};
  for (size_t i = 0; i <= kOut; ++i) {
    pinned[i] = AlignedLike(piece[i], piece[i].dtype);
    if (piece[i].RowBytes() < 16) pinned[i].stride = piece[i].RowBytes();
    offsets[i + 1] = RoundUp(offsets[i] + pinned[i].rows * pinned[i].stride, 256);
  }
  std::byte* on_host = lane.pinned.Reserve(offsets.back());
  std::byte* on_device = lane.device.Reserve(offsets.back());
  Matrices device = pinned;
  for (size_t i = 0; i <= kOut; ++i) {
    pinned[i].data = on_host + offsets[i];
    device[i].data = on_device + offsets[i];
    if (i != kOut) CopyRows(piece[i], pinned[i]);
  }

  const cudaStream_t stream = lane.queue.stream;
  const size_t input_words = offsets[kOut] / 4;
  QueueCopy(RowOfWords(on_host, input_words), RowOfWords(on_device, input_words), stream);
  launcher(launch, lane.queue, device);
  QueueCopy(device[kOut], pinned[kOut], stream);
  lane.result = pinned[kOut];
  lane.destination = piece[kOut];
}

void Staging::Receive(Lane& lane) {
  if (lane.destination.Empty()) return;
  Check(cudaStreamSynchronize(lane.queue.stream), "finish a call");
  CopyRows(lane.result, lane.destination);
  lane.destination = {};
}

void Staging::Carry(const Matrices& host, Cut cut, const void* launch, Launcher launcher) {
  const Matrix& out = host[kOut];
  size_t widest = 1;
  for (const Matrix& m : host) widest = std::max(widest, m.RowBytes());
  const size_t piece_rows = DivCeil(kPieceBytes, widest);
  // Whole blocks of any format.
  const bool has_f32 = host[0].dtype == SLUICE_F32 || out.dtype == SLUICE_F32;
  const size_t piece_cols = cut == Cut::kAnywhere ? kPieceBytes / (has_f32 ? 4 : 2) : out.cols;

  // The first two pieces are the largest, so memory runs out, if it does, before a result is
  // stored.
  size_t turn = 0;
  try {
    for (size_t col = 0; col < out.cols; col += piece_cols) {
      for (size_t row = 0; row < out.rows; row += piece_rows, turn ^= 1) {
        Matrices piece = host;
        for (Matrix& m : piece) {
          if (m.rows == 0) continue;
          m = m.Rows(row, std::min(piece_rows, m.rows - row));
          if (cut == Cut::kAnywhere) m = m.Cols(col, std::min(piece_cols, m.cols - col));
        }
        Receive(lanes_[turn]);
        Send(Open(lanes_[turn]), piece, launch, launcher);
      }
    }
    Receive(lanes_[turn]);
    Receive(lanes_[turn ^ 1]);
  } catch (...) {
    // Nothing of this call may still be running, or be delivered, in the next.
    for (Lane& lane : lanes_) {
      if (lane.queue.stream != nullptr) cudaStreamSynchronize(lane.queue.stream);
      lane.destination = {};
    }
    throw;
  }
}

}  // namespace sluice::cuda
