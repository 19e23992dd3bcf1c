// The formats in which a KV cache may be. decoding.h says how to include this file.

#include "backend/blocks/decoding.h"
// Formats follow those that they build on.
// clang-format off
#include "backend/blocks/q4_0.h"
#include "backend/blocks/q4_1.h"
#include "backend/blocks/q5_0.h"
#include "backend/blocks/q5_1.h"
#include "backend/blocks/q8_0.h"
#include "backend/blocks/iq4_nl.h"
// clang-format on
