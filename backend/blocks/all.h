// Every block format. decoding.h says how to include this file.

#include "backend/blocks/caches.h"
// Formats follow those that they build on.
// clang-format off
#include "backend/blocks/q1_0.h"
#include "backend/blocks/q2_0.h"
#include "backend/blocks/q2_k.h"
#include "backend/blocks/q3_k.h"
#include "backend/blocks/q4_k.h"
#include "backend/blocks/q5_k.h"
#include "backend/blocks/q6_k.h"
#include "backend/blocks/mxfp4.h"
#include "backend/blocks/nvfp4.h"
#include "backend/blocks/tq2_0.h"
#include "backend/blocks/tq1_0.h"
#include "backend/blocks/iq4_xs.h"
#include "backend/blocks/grid.h"
#include "backend/blocks/iq1_s.h"
#include "backend/blocks/iq1_m.h"
#include "backend/blocks/iq2_xxs.h"
#include "backend/blocks/iq2_xs.h"
#include "backend/blocks/iq2_s.h"
#include "backend/blocks/iq3_xxs.h"
#include "backend/blocks/iq3_s.h"
// clang-format on
