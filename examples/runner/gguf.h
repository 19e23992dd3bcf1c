/* Just enough of a GGUF reader for runner.c: numbers by key, and tensors by name. */
#ifndef SLUICE_EXAMPLES_RUNNER_GGUF_H_
#define SLUICE_EXAMPLES_RUNNER_GGUF_H_

#include <fcntl.h>
#include <sluice/sluice.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
  char *start, *end, *at; /* `at` is where the next read begins */
  uint64_t key_count, tensor_count;
  char *keys, *tensors, *data;
} Gguf;

static void fail(const char* what, const char* more) {
  fprintf(stderr, "runner: %s%s\n", what, more);
  exit(1);
}

static char* take(Gguf* file, uint64_t bytes) {
  if (bytes > (uint64_t)(file->end - file->at)) fail("the model's file is cut short", "");
  return (file->at += bytes) - bytes;
}

static uint64_t take_integer(Gguf* file, size_t bytes) {
  uint64_t value = 0;
  memcpy(&value, take(file, bytes), bytes);
  return value;
}

/* Takes a string, and says whether it is this one. */
static int take_is(Gguf* file, const char* text) {
  const uint64_t length = take_integer(file, 8);
  const char* found = take(file, length);
  return length == strlen(text) && memcmp(found, text, length) == 0;
}

enum { GGUF_UINT32 = 4, GGUF_FLOAT32 = 6, GGUF_STRING = 8, GGUF_ARRAY = 9, GGUF_TYPES = 13 };

static void skip_value(Gguf* file, uint64_t type) {
  static const int bytes[GGUF_TYPES] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
  const int is_array = type == GGUF_ARRAY;
  if (is_array) type = take_integer(file, 4);
  if (type >= GGUF_TYPES || type == GGUF_ARRAY) fail("the model has an unknown type of value", "");
  for (uint64_t count = is_array ? take_integer(file, 8) : 1; count > 0; --count) {
    take(file, type == GGUF_STRING ? take_integer(file, 8) : (uint64_t)bytes[type]);
  }
}

/* With an `absent` below 0, the key is required. */
static double gguf_number(Gguf* file, const char* key, double absent) {
  file->at = file->keys;
  for (uint64_t i = 0; i < file->key_count; ++i) {
    const int found = take_is(file, key);
    const uint64_t type = take_integer(file, 4);
    float value;
    if (found && type == GGUF_UINT32) return (double)take_integer(file, 4);
    if (found && type == GGUF_FLOAT32) return memcpy(&value, take(file, 4), 4), value;
    skip_value(file, type);
  }
  if (absent < 0) fail("the model has no ", key);
  return absent;
}

/* Its `data` is NULL if there is none. GGUF's types and layouts are Sluice's own. */
static sluice_matrix gguf_tensor(Gguf* file, const char* name) {
  sluice_matrix tensor = {NULL, 1, 1, 0, SLUICE_F32, SLUICE_HOST};
  file->at = file->tensors;
  for (uint64_t i = 0; i < file->tensor_count; ++i) {
    const int found = take_is(file, name);
    const uint64_t dimensions = take_integer(file, 4);
    for (uint64_t d = 0; d < dimensions; ++d) {
      const int64_t size = (int64_t)take_integer(file, 8);
      if (found) *(d == 0 ? &tensor.cols : &tensor.rows) = size;
    }
    const uint64_t type = take_integer(file, 4), offset = take_integer(file, 8);
    if (!found) continue;
    file->at = file->data;
    take(file, offset);
    tensor.dtype = (sluice_dtype)type;
    tensor.data = file->at;
    tensor.row_bytes = sluice_row_bytes(tensor.dtype, tensor.cols);
    if (tensor.row_bytes < 0) fail(sluice_last_error(), "");
    for (int64_t row = 0; tensor.cols > 0 && row < tensor.rows; ++row) take(file, tensor.row_bytes);
    break;
  }
  return tensor;
}

static Gguf gguf_open(const char* path) {
  Gguf file = {0};
  struct stat status;
  const int descriptor = open(path, O_RDONLY);
  if (descriptor < 0 || fstat(descriptor, &status) != 0) fail("cannot open ", path);
  file.at = file.start = mmap(NULL, status.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (file.start == MAP_FAILED) fail("cannot map ", path);
  close(descriptor);
  file.end = file.start + status.st_size;
  if (memcmp(take(&file, 8), "GGUF\3\0\0\0", 8) != 0) fail(path, " is no GGUF file of version 3");
  file.tensor_count = take_integer(&file, 8);
  file.key_count = take_integer(&file, 8);
  /* A search that finds nothing ends where the next part begins. */
  file.keys = file.at;
  const size_t alignment = (size_t)gguf_number(&file, "general.alignment", 32);
  gguf_number(&file, "", 0);
  file.tensors = file.at;
  gguf_tensor(&file, "");
  if (alignment == 0) fail(path, " has an alignment of 0");
  take(&file, (alignment - (file.at - file.start) % alignment) % alignment);
  file.data = file.at;
  return file;
}

#endif /* SLUICE_EXAMPLES_RUNNER_GGUF_H_ */
