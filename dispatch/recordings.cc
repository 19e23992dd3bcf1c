// The entry points of recordings.

#include "cpu/cpu.h"
#include "dispatch/context.h"
#include "dispatch/errors.h"
#include "sluice/sluice.h"

using sluice::Fail;
using sluice::Guard;
using sluice::Require;
using sluice::cpu::Cpu;
using sluice::cpu::Recording;

namespace {

// sluice_recording is never defined: a handle is the address of a Recording.
const Recording& RecordingOf(const sluice_recording* handle) {
  return Require("recording", reinterpret_cast<const Recording*>(handle));
}

Cpu& IdleCpu(sluice_context* context) {
  Cpu& cpu = Require("context", context).CpuFor("recordings");
  if (cpu.IsRecording()) {
    Fail(SLUICE_INVALID_ARGUMENT, "the context is recording; call sluice_record_end first");
  }
  return cpu;
}

}  // namespace

sluice_status sluice_record_begin(sluice_context* context) {
  return Guard(__func__, [&] { IdleCpu(context).BeginRecording(); });
}

sluice_status sluice_record_end(sluice_context* context, sluice_recording** out) {
  return Guard(__func__, [&] {
    if (out != nullptr) *out = nullptr;
    if (!Require("context", context).IsRecording()) {
      Fail(SLUICE_INVALID_ARGUMENT, "the context is not recording; call sluice_record_begin first");
    }
    sluice::cpu::RecordingPtr made = context->CpuFor("recordings").EndRecording(out != nullptr);
    if (out != nullptr) *out = reinterpret_cast<sluice_recording*>(made.release());
  });
}

sluice_status sluice_replay(sluice_context* context, const sluice_recording* recording) {
  return Guard(__func__, [&] { IdleCpu(context).Replay(RecordingOf(recording)); });
}

int64_t sluice_recording_phases(const sluice_recording* recording) {
  size_t phases = 0;
  Guard(__func__, [&] { phases = sluice::cpu::PhasesOf(RecordingOf(recording)); });
  return static_cast<int64_t>(phases);
}

void sluice_recording_destroy(sluice_recording* recording) {
  sluice::cpu::RecordingDeleter()(reinterpret_cast<Recording*>(recording));
}

sluice_status sluice_run_tasks(sluice_context* context, int32_t count, sluice_task task,
                               void* data) {
  return Guard(__func__, [&] {
    Cpu& cpu = Require("context", context).CpuFor("tasks");
    if (count < 0) Fail(SLUICE_INVALID_ARGUMENT, "count is %d; it may not be negative", count);
    if (task == nullptr) Fail(SLUICE_INVALID_ARGUMENT, "task is NULL");
    if (count != 0) cpu.RunTasks(count, task, data);
  });
}
