/* Sluice: activation and feed-forward kernels for LLM inference, on any CPU's SIMD unit or on CUDA.
 *
 * This is the C interface. Its names, numbers and layouts are fixed; later releases only add
 * functions, enumerators and trailing fields of *_options.
 *
 * No call aborts, throws or prints. A refused call writes nothing, except that a failed create
 * sets *out to NULL. Destroying NULL does nothing.
 *
 * In every *_options, `size` is its sizeof, a zero field is the default, and NULL is all defaults.
 * They have no padding. Fields past `size` count as zero; non-zero bytes that this version does
 * not know are SLUICE_UNSUPPORTED; a size below the first release's is invalid. */
#ifndef SLUICE_SLUICE_H_
#define SLUICE_SLUICE_H_

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(SLUICE_BUILDING_SHARED)
#define SLUICE_API __declspec(dllexport)
#elif defined(__GNUC__) && defined(SLUICE_BUILDING_SHARED)
#define SLUICE_API __attribute__((visibility("default")))
#else
#define SLUICE_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef int32_t sluice_status;
enum {
  SLUICE_OK = 0,
  SLUICE_INVALID_ARGUMENT = 1,
  SLUICE_UNSUPPORTED = 2, /* a valid request that this backend does not implement */
  SLUICE_UNAVAILABLE = 3, /* a known backend that this build or machine cannot run */
  SLUICE_OUT_OF_MEMORY = 4,
  SLUICE_DEVICE_ERROR = 5, /* a GPU or a lent pool failed; the output is undefined */
};

/* Why this thread's last failed call failed: the argument, its value and what was expected.
 * Never NULL; valid until the thread's next failure. */
SLUICE_API const char* sluice_last_error(void);
SLUICE_API const char* sluice_version(void);

/* ---- Matrices ---- */

/* The numbers and block layouts are GGUF's, so a runner passes its tensors through unchanged.
 * The block formats are for weights, KV caches and sluice_convert. A GGUF type that is missing here
 * is SLUICE_UNSUPPORTED. */
typedef int32_t sluice_dtype;
enum {
  SLUICE_F32 = 0,
  SLUICE_F16 = 1,
  SLUICE_Q4_0 = 2,
  SLUICE_Q4_1 = 3,
  SLUICE_Q5_0 = 6,
  SLUICE_Q5_1 = 7,
  SLUICE_Q8_0 = 8,
  SLUICE_Q2_K = 10,
  SLUICE_Q3_K = 11,
  SLUICE_Q4_K = 12,
  SLUICE_Q5_K = 13,
  SLUICE_Q6_K = 14,
  SLUICE_IQ2_XXS = 16,
  SLUICE_IQ2_XS = 17,
  SLUICE_IQ3_XXS = 18,
  SLUICE_IQ1_S = 19,
  SLUICE_IQ4_NL = 20,
  SLUICE_IQ3_S = 21,
  SLUICE_IQ2_S = 22,
  SLUICE_IQ4_XS = 23,
  SLUICE_IQ1_M = 29,
  SLUICE_BF16 = 30,
  SLUICE_TQ1_0 = 34,
  SLUICE_TQ2_0 = 35,
  SLUICE_MXFP4 = 39, /* its blocks are 17 bytes, and need no alignment */
  SLUICE_NVFP4 = 40,
  SLUICE_Q1_0 = 41,
  SLUICE_Q2_0 = 42,
  SLUICE_F8_E4M3 = 43, /* a byte each; read where a block format is, but only on a CPU */
};

typedef int32_t sluice_memory;
enum { SLUICE_HOST = 0, SLUICE_CUDA = 1 };

/* A row-major view of the caller's memory. It needs only the alignment of one element, or 2 bytes
 * for most blocks. Zero rows or columns is valid, and then `data` may be NULL. The matrices of one
 * call are in one kind of memory; a CPU backend given CUDA memory answers SLUICE_UNSUPPORTED. */
typedef struct sluice_matrix {
  void* data;
  int64_t rows;
  int64_t cols;      /* values, not blocks */
  int64_t row_bytes; /* from one row to the next; 0 for dense rows */
  sluice_dtype dtype;
  sluice_memory memory;
} sluice_matrix;

/* The size of a dense row, as for allocating a quantised cache. -1, with a last error, if there can
 * be no such row. */
SLUICE_API int64_t sluice_row_bytes(sluice_dtype dtype, int64_t cols);

/* A view of one vector for each token and head. The strides may be in either order, so that both
 * [token][head] and [head][token] layouts are read in place. Alignment is as for sluice_matrix. */
typedef struct sluice_heads {
  void* data;
  int64_t tokens;
  int64_t heads;
  int64_t size;        /* values in one vector */
  int64_t token_bytes; /* from one token to the next; 0 for heads * head_bytes */
  int64_t head_bytes;  /* from one head to the next; 0 for one dense vector */
  sluice_dtype dtype;
  sluice_memory memory;
} sluice_heads;

/* ---- Backends ---- */

/* The backends that run on this machine, best first: "cuda:N", then Highway's target names in lower
 * case, such as "avx2". NULL past the end. */
SLUICE_API size_t sluice_backend_count(void);
SLUICE_API const char* sluice_backend_name(size_t index);

/* A backend with its threads and scratch memory, and at most one GPU. One thread uses it at a time.
 */
typedef struct sluice_context sluice_context;

/* A host's thread pool. It calls task(data, i) once for each i < count, and returns when all have
 * returned. They may run on any threads, in any order, at once or one after the other. If it
 * throws, the call waits for the tasks that are running, and gives a status. */
typedef void (*sluice_task)(void* data, int32_t index);
typedef void (*sluice_parallel_for)(void* pool, int32_t count, sluice_task task, void* data);

typedef struct sluice_context_options {
  size_t size;
  /* A name from the list; "cpu" or "cuda" for the best of that kind; or "auto", which runs each
   * call where its data is. The default is $SLUICE_BACKEND, else "auto". Letter case is ignored.
   * A backend asked for by name is used or refused, never replaced. */
  const char* backend;
  int32_t threads; /* default: as many as affinity, the cgroup quota and OMP_NUM_THREADS allow */
  /* For "auto": MiB of GPU memory to fill with weights packed from host memory; -1 for all that is
   * free. By default none, and CUDA is not started until a call brings CUDA memory. */
  int32_t offload_mib;
  /* Used in place of OpenMP, with `pool` as its first argument and `threads` as its count. */
  sluice_parallel_for parallel_for;
  void* pool;
} sluice_context_options;

SLUICE_API sluice_status sluice_context_create(const sluice_context_options* options,
                                               sluice_context** out);
SLUICE_API void sluice_context_destroy(sluice_context* context);
/* A name from the list. For "auto", the backend that serves host memory. */
SLUICE_API const char* sluice_context_backend(const sluice_context* context);
/* How many threads share a large call. */
SLUICE_API int32_t sluice_context_threads(const sluice_context* context);

/* Why this context runs much slower than the machine allows, and what to do about it: the build
 * lacks the CPU's best instruction set, say, or cuBLASLt did not load. NULL if no cause is known.
 * Some causes show only once a call has met them. Valid until the context's next call. */
SLUICE_API const char* sluice_context_warning(const sluice_context* context);

/* Takes scratch and starts threads now, so that no later CPU call from this thread allocates,
 * creates aside, if x has at most `rows` rows, and neither x nor an FFN's hidden vector more than
 * `cols` columns. For experts and stacks, `rows` covers x's tokens times up to 256 slots or heads.
 * SLUICE_UNSUPPORTED for a CUDA backend, whose scratch grows as each shape first runs. For
 * sluice_attention, see sluice_context_reserve_attention. */
SLUICE_API sluice_status sluice_context_reserve(sluice_context* context, int64_t rows,
                                                int64_t cols);

/* Calls on SLUICE_CUDA memory are queued on this cudaStream_t and return at once.
 * Calls on host memory, and every create and destroy, finish before they return.
 * A new stream is ordered after the old. Scratch that a CUDA graph has captured stays valid for
 * the context's life. The old stream must still exist when you set another, unless released. */
SLUICE_API sluice_status sluice_context_set_stream(sluice_context* context, void* stream);

/* The context lets go of its stream, which you may then destroy. The next stream that you set, or
 * else the default stream at the next call, is still ordered after what the old one holds now. */
SLUICE_API sluice_status sluice_context_release_stream(sluice_context* context);

/* ---- Activations ---- */

/* Definitions and error bounds: docs/numerics.md. */
typedef int32_t sluice_activation;
enum {
  SLUICE_TANH = 0,
  SLUICE_GELU = 1, /* the tanh form: Hugging Face's gelu_new, gelu_fast and gelu_pytorch_tanh */
  SLUICE_GELU_CDF = 2,
  SLUICE_FAST_GELU = 3, /* a cheaper approximation of SLUICE_GELU; only ever by choice */
  SLUICE_FAST_GELU_CDF = 4,
  SLUICE_GELU_ERF = 5, /* PyTorch's default */
  SLUICE_QUICK_GELU = 6,
  SLUICE_SIGMOID = 7,
  SLUICE_SILU = 8,
  SLUICE_RELU = 9,
  SLUICE_RELU2 = 10,
  SLUICE_TANH_PRIME = 11,
};

/* In these three, all matrices share one shape and one dtype: f32, f16 or bf16.
 * `out` may be exactly one of the inputs, or share no element with them. */

/* out = f(x) */
SLUICE_API sluice_status sluice_activate(sluice_context* context, sluice_activation f,
                                         const sluice_matrix* x, const sluice_matrix* out);

/* Clamped gating. gpt-oss is SLUICE_QUICK_GELU with limit 7 and up_offset 1. */
typedef struct sluice_gate_options {
  size_t size;
  float limit;     /* if positive, gate is capped at limit and up clamped to +-limit */
  float up_offset; /* then added to up */
} sluice_gate_options;

/* out = f(gate) * up, in one pass. */
SLUICE_API sluice_status sluice_gate(sluice_context* context, sluice_activation f,
                                     const sluice_gate_options* options, const sluice_matrix* gate,
                                     const sluice_matrix* up, const sluice_matrix* out);

typedef struct sluice_softmax_options {
  size_t size;
  float scale;          /* finite and positive; default 1 */
  float softcap;        /* c > 0 turns each scaled logit z into c * tanh(z / c) */
  const int32_t* begin; /* per row, in x's memory: columns outside [begin, end) are masked */
  const int32_t* end;   /* NULL is 0 or cols; values are clamped; begin >= end masks the row */
} sluice_softmax_options;

/* Softmax of each row. A logit of -inf is masked too. What is masked gives exactly 0. */
SLUICE_API sluice_status sluice_softmax(sluice_context* context,
                                        const sluice_softmax_options* options,
                                        const sluice_matrix* x, const sluice_matrix* out);

/* ---- Conversion ---- */

/* out = x, in another dtype and the same shape. Any dtype becomes f32, f16 or bf16, as for a row of
 * a quantised embedding table. Those three also become Q8_0 or Q4_0, with the bytes that the gguf
 * package gives, as for a KV cache. x and out share no byte. */
SLUICE_API sluice_status sluice_convert(sluice_context* context, const sluice_matrix* x,
                                        const sluice_matrix* out);

/* In these two, `rows` has an entry for each token, and the dtypes are as for sluice_convert. They
 * are for the CPU and host memory, as are all the calls from here to the layers: they give
 * SLUICE_UNSUPPORTED on CUDA. */

/* out[t] = table[rows[t]], as for a token's embedding. */
SLUICE_API sluice_status sluice_gather(sluice_context* context, const sluice_matrix* table,
                                       const int32_t* rows, const sluice_matrix* out);

/* table[rows[t]] = x[t], as for a KV cache. A negative entry is skipped. A row that is named twice
 * is undefined afterwards. */
SLUICE_API sluice_status sluice_scatter(sluice_context* context, const sluice_matrix* x,
                                        const int32_t* rows, const sluice_matrix* table);

/* ---- Norms, sums and scales ---- */

/* In these four, the matrices share one shape, and each is f32, f16 or bf16. An output may be
 * exactly one of the inputs, or shares no byte with them. */

typedef struct sluice_norm_options {
  size_t size;
  const float* weight;           /* one per column; NULL for all ones */
  const float* bias;             /* likewise; NULL for none */
  const sluice_matrix* residual; /* added to x first */
  /* Gets x + residual, and what it then holds is normalised. It shares no byte with out. */
  const sluice_matrix* sum;
  double epsilon; /* finite and not negative; default 0 */
} sluice_norm_options;

/* out = x / sqrt(mean(x^2) + epsilon) * weight + bias, for each row. */
SLUICE_API sluice_status sluice_rms_norm(sluice_context* context,
                                         const sluice_norm_options* options, const sluice_matrix* x,
                                         const sluice_matrix* out);

/* The same of x - mean(x). */
SLUICE_API sluice_status sluice_layer_norm(sluice_context* context,
                                           const sluice_norm_options* options,
                                           const sluice_matrix* x, const sluice_matrix* out);

/* out = x + y. `y` may instead have one row, which is added to each. */
SLUICE_API sluice_status sluice_add(sluice_context* context, const sluice_matrix* x,
                                    const sluice_matrix* y, const sluice_matrix* out);

/* out = z = factor * x; or if softcap is a positive c, c * tanh(z / c). Both are finite. */
SLUICE_API sluice_status sluice_scale(sluice_context* context, float factor, float softcap,
                                      const sluice_matrix* x, const sluice_matrix* out);

/* ---- Rotary position embedding ---- */

/* With sections, a token has a position on each of four axes, and each pair follows one axis. */
typedef int32_t sluice_section_order;
enum {
  SLUICE_SECTIONS_CONSECUTIVE = 0, /* sections[0] pairs, then sections[1], and so on, repeating */
  /* The first three axes take turns until each has had its share. The fourth has the rest. */
  SLUICE_SECTIONS_INTERLEAVED = 1,
  /* As the first, but each section starts again at the highest frequency, and the frequencies fall
   * twice as fast, as in Qwen-VL's image encoder. */
  SLUICE_SECTIONS_RESTARTING = 2,
};

/* Pair i of n turns by position * position_scale * base^(-i / n) / frequency_factors[i]. */
typedef struct sluice_angle_options {
  size_t size;
  const float* frequency_factors; /* one per pair, as in Llama 3 and LongRoPE; NULL for all ones */
  float base;                     /* default 10000 */
  float position_scale;           /* 1 / the factor by which the context is stretched; default 1 */
  float magnitude;                /* multiplies the cosines and sines; default 1 */
  /* 1 for YaRN: pairs that turn over beta_fast times in yarn_context are not scaled, those that
   * turn under beta_slow times are, and the magnitude grows by 1 - ln(position_scale) / 10. */
  float yarn;
  float beta_fast; /* default 32 */
  float beta_slow; /* default 1 */
  int32_t yarn_context;
  int32_t yarn_unrounded; /* if 1, the ramp between those does not start and end at whole pairs */
  int32_t sections[4];    /* in pairs; all 0 for one axis */
  sluice_section_order section_order;
  /* If 1, the angles are llama.cpp's: a chain of f32 products, off by 0.01 at position 131,071. */
  int32_t chained;
} sluice_angle_options;

/* Writes a row of `out` for each token, in f32: the cosine of each pair's angle, and then the
 * sines. `positions` is [tokens], or with sections, [4][tokens]. One table serves every layer. */
SLUICE_API sluice_status sluice_rope_angles(sluice_context* context,
                                            const sluice_angle_options* options,
                                            const int32_t* positions, const sluice_matrix* out);

typedef struct sluice_rope_options {
  size_t size;
  /* If set, `out` is a cache of any number of tokens, in which token t goes to slots[t], as in
   * sluice_scatter. */
  const int32_t* slots;
  int32_t neox;  /* if 1, a pair is values i and i + pairs of a head; else 2 i and 2 i + 1 */
  int32_t first; /* the first value of a head that is rotated */
} sluice_rope_options;

/* Rotates as many values of each head as `angles` has columns, and copies the others. x is f32, f16
 * or bf16, with a size of at most 4096, and out may also be Q8_0 or Q4_0. Without slots out may be
 * exactly x; otherwise it shares no byte with any input. */
SLUICE_API sluice_status sluice_rope(sluice_context* context, const sluice_rope_options* options,
                                     const sluice_matrix* angles, const sluice_heads* x,
                                     const sluice_heads* out);

/* ---- Routers ---- */

typedef int32_t sluice_scoring;
enum { SLUICE_SCORE_SOFTMAX = 0, SLUICE_SCORE_SIGMOID = 1 };

typedef struct sluice_route_options {
  size_t size;
  const float* bias; /* one per expert: added to the scores to choose, but not to the weights */
  sluice_scoring scoring;
  /* If over 1, the experts form that many equal groups, and only the best kept_groups are chosen
   * from. A group's score is the sum of its best group_terms, by default 2. */
  int32_t groups;
  int32_t kept_groups;
  int32_t group_terms;
  int32_t renormalise; /* if 1, a token's weights are divided by their sum */
  float scale;         /* then multiplies them; default 1 */
} sluice_route_options;

/* Chooses each token's best per_token experts, best first, and writes the two arrays of a
 * sluice_routing. They are always distinct: NaN ranks last, and a tie goes to the lower index. */
SLUICE_API sluice_status sluice_route(sluice_context* context, const sluice_route_options* options,
                                      const sluice_matrix* logits, int64_t per_token,
                                      int32_t* experts, float* weights);

/* ---- Recurrences ---- */

/* The layers of hybrid models. They take f32 in host memory, and are SLUICE_UNSUPPORTED on CUDA.
 * `out` and the pool share no byte with each other, or with any other argument. */

/* Whose tokens a call has, and where their states are. Each sequence starts from its source as that
 * was before the call, even if another overwrites it. One with no tokens is skipped. A row out of
 * range, or one that two sequences would write, is an error, and then nothing is written. */
typedef struct sluice_states {
  const sluice_matrix* pool;    /* a state in each row */
  const sluice_matrix* initial; /* if set, sources are rows of this, and not of the pool */
  const int32_t* starts;  /* each sequence's first token, then the count; NULL for equal shares */
  const int32_t* sources; /* each sequence's row, or -1 for zeros; NULL for 0, 1, 2... */
  const int32_t* destinations; /* the row for its state after its last token; NULL likewise */
  int32_t sequences;
  /* For each j < snapshots, the state j tokens before the end goes j * snapshot_rows after the
   * destination, if that follows one of this call's tokens. 0 means 1. */
  int32_t snapshots;
  int32_t snapshot_rows;
} sluice_states;

typedef struct sluice_delta_options {
  size_t size;
  float scale;       /* multiplies q; default 1 / sqrt(its size) */
  int32_t normalise; /* if 1, q and k are first divided by sqrt(sum of squares + epsilon) */
  float epsilon;
  int32_t tiled; /* if 1, head h has key head h % key_heads, as in GGUF; else h / group */
} sluice_delta_options;

/* The gated delta rule. A state is M[head][v's size][k's size], and for each token in turn
 *   M *= exp(g);  M += beta (v - M k) k';  out = M q
 * g has v's heads, with size 1, or with k's size as in KDA. beta is [tokens, v's heads]. */
SLUICE_API sluice_status sluice_delta_rule(sluice_context* context,
                                           const sluice_delta_options* options,
                                           const sluice_states* states, const sluice_heads* q,
                                           const sluice_heads* k, const sluice_heads* v,
                                           const sluice_heads* g, const sluice_matrix* beta,
                                           const sluice_heads* out);

typedef struct sluice_scan_options {
  size_t size;
  const float* dt_bias; /* one per head */
  const float* skip;    /* Mamba's D, one per head */
} sluice_scan_options;

/* Mamba's selective scan. A state is M[head][x's size][b's size], and for each token in turn
 *   t = softplus(dt + dt_bias);  M = M exp(t a) + t x b';  out = M c + skip x
 * Head h has b and c of head h / group. dt is [tokens, heads]. `a` is [heads, 1] for Mamba-2, and
 * [heads, b's size] for Mamba-1. */
SLUICE_API sluice_status sluice_selective_scan(sluice_context* context,
                                               const sluice_scan_options* options,
                                               const sluice_states* states, const sluice_heads* x,
                                               const sluice_matrix* dt, const sluice_matrix* a,
                                               const sluice_heads* b, const sluice_heads* c,
                                               const sluice_heads* out);

typedef struct sluice_conv_options {
  size_t size;
  const float* bias; /* one per channel */
  int64_t silu;      /* if 1, SiLU follows the bias */
} sluice_conv_options;

/* The short causal convolution of each channel. x and out are [tokens, channels], and taps is
 * [channels, n], with the newest token's last. A state is [channel][n - 1] inputs, oldest first. */
SLUICE_API sluice_status sluice_causal_conv(sluice_context* context,
                                            const sluice_conv_options* options,
                                            const sluice_states* states, const sluice_matrix* taps,
                                            const sluice_matrix* x, const sluice_matrix* out);

/* ---- Layers ---- */

/* One layer's [outputs, inputs] matrix and bias, ready for a backend. It never changes, outlives
 * its context, and serves any number of contexts at once: those of its backend, and "auto" ones. */
typedef struct sluice_weights sluice_weights;

typedef int32_t sluice_storage;
enum {
  SLUICE_PACK = 0, /* one copy in the backend's best layout; the caller may free its own */
  /* No copy: the caller's memory, such as a mapped file, is read in place, and must stay unchanged
   * until destroy. SLUICE_UNSUPPORTED where the backend cannot read it there. */
  SLUICE_BORROW = 1,
};

typedef int32_t sluice_precision;
enum {
  SLUICE_PRECISION_FULL = 0, /* inputs are not rounded; sums are f32 */
  /* Inputs may lose precision, never range, to match the weights: 16 bits, or int8 blocks. */
  SLUICE_PRECISION_FAST = 1,
};

typedef struct sluice_weights_options {
  size_t size;
  const float* bias; /* one per output, in host memory; copied */
  sluice_storage storage;
  sluice_precision precision;
  /* Each is 0 or 1, and 1 is SLUICE_UNSUPPORTED on CUDA. */
  int32_t transposed;  /* the matrix is [inputs, outputs], in f32, f16 or bf16 */
  int32_t interleaved; /* outputs alternate gate and up: an FFN takes these weights as both */
  /* In place of `bias`: read where it is, by every call. SLUICE_UNSUPPORTED on CUDA. */
  const float* borrowed_bias;
} sluice_weights_options;

SLUICE_API sluice_status sluice_weights_create(sluice_context* context, const sluice_matrix* matrix,
                                               const sluice_weights_options* options,
                                               sluice_weights** out);
SLUICE_API void sluice_weights_destroy(sluice_weights* weights);
SLUICE_API const char* sluice_weights_backend(const sluice_weights* weights);

/* Gives back the original matrix, bit for bit, into host memory of its shape and dtype. */
SLUICE_API sluice_status sluice_weights_read(const sluice_weights* weights,
                                             const sluice_matrix* out);

/* Weights for the outputs from `first` to first + outputs - 1, such as gate's half of a tensor that
 * holds gate and up. They share the storage of `weights` and keep it alive, so either may be
 * destroyed first. `bias` has `outputs` floats, which are copied; NULL keeps the bias of `weights`.
 * For packed weights, `first` must be a multiple of 32. For interleaved ones, it and `outputs` are
 * even. SLUICE_UNSUPPORTED on CUDA. */
SLUICE_API sluice_status sluice_weights_slice(const sluice_weights* weights, int64_t first,
                                              int64_t outputs, const float* bias,
                                              sluice_weights** out);

/* In these two, x and out hold one token a row, each as f32, f16 or bf16. They may overlap in any
 * way; unless their rows coincide, that can cost a copy of x. */

/* out = x * transpose(W) + bias */
SLUICE_API sluice_status sluice_linear(sluice_context* context, const sluice_weights* weights,
                                       const sluice_matrix* x, const sluice_matrix* out);

/* out = down(f(gate(x)) * up(x)), or down(f(up(x))) where `gate` is NULL.
 * The three weights may differ in dtype, storage and precision. */
SLUICE_API sluice_status sluice_ffn(sluice_context* context, sluice_activation f,
                                    const sluice_gate_options* options, const sluice_weights* gate,
                                    const sluice_weights* up, const sluice_weights* down,
                                    const sluice_matrix* x, const sluice_matrix* out);

/* outs[i] = x * transpose(W[i]) + bias[i] for each i < count, as for Q, K and V. The bits are those
 * of sluice_linear, but on a CPU the layers share one rounding of x and one parallel region.
 * `count` is at most 64. No two of x and the outs share a byte; they may interleave, as columns of
 * one buffer do. */
SLUICE_API sluice_status sluice_linear_group(sluice_context* context,
                                             const sluice_weights* const* weights, int32_t count,
                                             const sluice_matrix* x, const sluice_matrix* outs);

/* ---- Experts ---- */

/* One FFN of a mixture of experts. */
typedef struct sluice_expert {
  const sluice_weights* gate; /* NULL in an ungated FFN */
  const sluice_weights* up;
  const sluice_weights* down;
} sluice_expert;

/* The router's decision: two dense [x's rows, per_token] arrays, in x's memory and apart from out.
 * Each entry is a slot. A slot whose expert is -1, or whose weight is 0, is skipped. */
typedef struct sluice_routing {
  int64_t per_token;      /* at most 8192 */
  const int32_t* experts; /* a token may name one expert twice */
  const float* weights;   /* NULL for all ones */
} sluice_routing;

/* out[t] = the sum over j, in that order, of weights[t][j] * ffn(experts[t][j], x[t]).
 * The experts agree in their inputs and outputs, and may differ in all else. Those that the routing
 * does not name are neither read nor checked. x and out are as for sluice_ffn, and so are the
 * bounds. Neither the threads nor the batch change a bit. SLUICE_UNSUPPORTED on CUDA. */
SLUICE_API sluice_status sluice_experts(sluice_context* context, sluice_activation f,
                                        const sluice_gate_options* options,
                                        const sluice_expert* experts, int32_t count,
                                        const sluice_routing* routing, const sluice_matrix* x,
                                        const sluice_matrix* out);

/* ---- Stacks ---- */

/* Matrices of one shape and dtype, with their biases: a layer's experts, or a matrix for each head.
 * A stack is one allocation, and lives and is shared as sluice_weights are. Stacks are for the CPU
 * and host memory, and SLUICE_UNSUPPORTED on CUDA. */
typedef struct sluice_stack sluice_stack;

typedef struct sluice_stack_options {
  size_t size;
  /* [count, outputs] in f32. They are copied if the stack is packed, and else borrowed with it. */
  const sluice_matrix* biases;
  sluice_storage storage; /* this and the rest are as in sluice_weights_options */
  sluice_precision precision;
  int32_t transposed;
  int32_t interleaved;
} sluice_stack_options;

/* There are `count` matrices like `first`, each `matrix_bytes` after the one before; 0 is the rows
 * of `first` times its row_bytes. Borrowing takes the same short time for any count. */
SLUICE_API sluice_status sluice_stack_create(sluice_context* context, const sluice_matrix* first,
                                             int32_t count, int64_t matrix_bytes,
                                             const sluice_stack_options* options,
                                             sluice_stack** out);
SLUICE_API void sluice_stack_destroy(sluice_stack* stack);

/* As sluice_weights_read, for one of the matrices. */
SLUICE_API sluice_status sluice_stack_read(const sluice_stack* stack, int32_t index,
                                           const sluice_matrix* out);

/* out[t][h] = x[t][h] * transpose(W[h / group]) + bias[h / group], where group is x's heads over
 * the stack's count, as in multi-head latent attention. The bits are those of sluice_linear. x and
 * out are f32, f16 or bf16, and share no byte. */
SLUICE_API sluice_status sluice_stack_linear(sluice_context* context, const sluice_stack* stack,
                                             const sluice_heads* x, const sluice_heads* out);

/* As sluice_experts, to the bit. Expert i is matrix i of each stack; `gate` may be NULL. If `up` is
 * NULL too, each expert is the linear layer `down`. */
SLUICE_API sluice_status sluice_stack_experts(sluice_context* context, sluice_activation f,
                                              const sluice_gate_options* options,
                                              const sluice_stack* gate, const sluice_stack* up,
                                              const sluice_stack* down,
                                              const sluice_routing* routing, const sluice_matrix* x,
                                              const sluice_matrix* out);

/* ---- Attention ---- */

/* The logit of query i, head h and key j is z = scale * dot(q[i][h], k[j][h / group]), then
 * soft-capped, then plus slopes[h] * mask[i][j]. A key is visible only if causal, the range and the
 * mask all allow it. The pointers are in q's memory, but for `mask` itself. */
typedef struct sluice_attention_options {
  size_t size;
  float scale;                /* finite; default 1 / sqrt(q's size) */
  float softcap;              /* as for sluice_softmax */
  int32_t causal;             /* if 1, query i sees the keys up to i + keys - queries */
  sluice_precision precision; /* fast: q, k, v and the probabilities may be rounded */
  const int32_t* begin;       /* per query, as for sluice_softmax */
  const int32_t* end;
  const sluice_matrix* mask; /* [queries, keys] in f32, f16 or bf16; -inf hides a key */
  const float* slopes;       /* per query head, for ALiBi; NULL for all ones */
  const float* sinks;        /* per query head: one more logit, whose value is zero */
  /* For a shared or paged cache. If set, there are key_count keys, key j is token keys[j] of k and
   * v, and a negative entry is hidden. */
  const int32_t* keys;
  int64_t key_count;
} sluice_attention_options;

/* out[i][h] = the sum over visible j of softmax(z)[j] * v[j][h / group], where group is q's heads
 * over k's. A hidden key changes nothing, whatever it holds; a query that sees no key gives zeros.
 *
 * q and out are f32, f16 or bf16; k and v may also be F8_E4M3, Q8_0, Q5_1, Q5_0, Q4_1, Q4_0 or
 * IQ4_NL. v's size may differ from k's, and v may overlap k. out may be exactly q, or shares no
 * byte with any input. SLUICE_UNSUPPORTED on CUDA. */
SLUICE_API sluice_status sluice_attention(sluice_context* context,
                                          const sluice_attention_options* options,
                                          const sluice_heads* q, const sluice_heads* k,
                                          const sluice_heads* v, const sluice_heads* out);

/* sluice_attention for each i < count, with options[i], q[i] and so on, as for the sequences of a
 * batch. They share one parallel region, and have the same bits as alone. `count` is at most 256,
 * and `options` may be NULL. No out[i] shares a byte with another sequence's arguments. */
SLUICE_API sluice_status sluice_attention_group(sluice_context* context, int32_t count,
                                                const sluice_attention_options* const* options,
                                                const sluice_heads* q, const sluice_heads* k,
                                                const sluice_heads* v, const sluice_heads* out);

/* As sluice_context_reserve, for sluice_attention with at most `heads` query heads, no vector of
 * more than `size` values, and any number of queries and keys. The two reservations share memory,
 * and both hold. */
SLUICE_API sluice_status sluice_context_reserve_attention(sluice_context* context, int64_t heads,
                                                          int64_t size);

/* ---- Recordings ---- */

/* A list of calls that runs as one parallel region, such as all those of a token. It holds the
 * addresses and shapes of their arguments, and copies of their options. Each replay reads the
 * memory anew, positions, slots, masks and routings included, so that must outlive the recording.
 * Weights and stacks need not: it keeps them alive. Recordings are for the CPU and host memory. */
typedef struct sluice_recording sluice_recording;

/* Until sluice_record_end, the context's calls are checked and recorded, and compute nothing. One
 * that is refused is left out, and the recording goes on. Weights are still made at once. */
SLUICE_API sluice_status sluice_record_begin(sluice_context* context);

/* Also takes scratch and starts threads, so that a replay from this thread allocates nothing. If
 * `out` is NULL, the recording is dropped. Either way the context stops recording. */
SLUICE_API sluice_status sluice_record_end(sluice_context* context, sluice_recording** out);

/* Gives the bits that the calls would. Any context of the same backend with no more threads may
 * replay it. An index is checked when its call's turn comes: if it is out of range, that call and
 * those after it write nothing. */
SLUICE_API sluice_status sluice_replay(sluice_context* context, const sluice_recording* recording);

/* How many times the threads had to meet in its last replay. Small steps add none. */
SLUICE_API int64_t sluice_recording_phases(const sluice_recording* recording);

SLUICE_API void sluice_recording_destroy(sluice_recording* recording);

/* Calls task(data, i) for each i < count, on any of the context's threads. It lets your own code
 * into a recording, where a count of 1 costs no phase. `task` may not throw, or use the context. */
SLUICE_API sluice_status sluice_run_tasks(sluice_context* context, int32_t count, sluice_task task,
                                          void* data);

#ifdef __cplusplus
}
#endif

#endif /* SLUICE_SLUICE_H_ */
