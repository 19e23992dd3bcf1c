/* runner MODEL.gguf COUNT TOKEN...
 *
 * A runner for Llama-style models, such as SmolLM2, on sluice.h alone. It reads a prompt of token
 * numbers, and prints the COUNT tokens that follow it greedily. Tokenising is left to you.
 *
 * forward() makes the calls for a batch. The prompt runs through it directly. For generation it is
 * recorded once, and each token is one replay, in one parallel region. */

#include <sluice/sluice.h>

#include "gguf.h"

#define CHECK(call) ((call) == SLUICE_OK ? (void)0 : fail(sluice_last_error(), ""))

enum { Q, K, V, MERGE, GATE, UP, DOWN, MATRICES };

typedef struct {
  sluice_weights* weights[MATRICES];
  const float *attention_norm, *ffn_norm;
  uint16_t *keys, *values; /* the KV cache: [position][key head][size], in f16 */
} Layer;

typedef struct {
  sluice_context* context;
  int64_t layer_count, width, heads, key_heads, size, words, positions;
  double epsilon;
  sluice_angle_options angles;
  sluice_matrix embeddings;
  Layer* layers;
  const float* output_norm;
  sluice_weights* output;
} Model;

/* A recording holds the addresses of these, and reads them anew at each replay. */
typedef struct {
  int32_t *tokens, *positions, *ends;
  float *x, *normed, *branch, *q, *k, *v, *angles, *logits;
} Batch;

static void* allocate(int64_t count, size_t size) {
  void* memory = calloc(count, size);
  if (memory == NULL) fail("out of memory", "");
  return memory;
}

static sluice_matrix find(Gguf* file, int64_t layer, const char* name) {
  char full[64];
  layer < 0 ? snprintf(full, sizeof(full), "%s.weight", name)
            : snprintf(full, sizeof(full), "blk.%d.%s.weight", (int)layer, name);
  const sluice_matrix tensor = gguf_tensor(file, full);
  if (tensor.data == NULL) fail("the model has no ", full);
  return tensor;
}

/* The weights stay in the mapped file. */
static sluice_weights* borrow(sluice_context* context, sluice_matrix matrix) {
  const sluice_weights_options options = {
      .size = sizeof(options), .storage = SLUICE_BORROW, .precision = SLUICE_PRECISION_FAST};
  sluice_weights* weights;
  CHECK(sluice_weights_create(context, &matrix, &options, &weights));
  return weights;
}

static Model load(Gguf* file, int64_t positions) {
  static const char* const names[MATRICES] = {"attn_q",   "attn_k", "attn_v",  "attn_output",
                                              "ffn_gate", "ffn_up", "ffn_down"};
  Model m = {.positions = positions, .angles = {.size = sizeof(m.angles)}};
  CHECK(sluice_context_create(NULL, &m.context));
  m.layer_count = (int64_t)gguf_number(file, "llama.block_count", -1);
  m.heads = (int64_t)gguf_number(file, "llama.attention.head_count", -1);
  m.key_heads = (int64_t)gguf_number(file, "llama.attention.head_count_kv", (double)m.heads);
  m.size = (int64_t)gguf_number(file, "llama.rope.dimension_count", -1);
  m.epsilon = gguf_number(file, "llama.attention.layer_norm_rms_epsilon", -1);
  m.angles.base = (float)gguf_number(file, "llama.rope.freq_base", 0);
  m.angles.frequency_factors = gguf_tensor(file, "rope_freqs.weight").data;
  m.embeddings = find(file, -1, "token_embd");
  m.width = m.embeddings.cols;
  m.words = m.embeddings.rows;
  m.output_norm = find(file, -1, "output_norm").data;
  const sluice_matrix untied = gguf_tensor(file, "output.weight");
  m.output = borrow(m.context, untied.data != NULL ? untied : m.embeddings);

  m.layers = allocate(m.layer_count, sizeof(Layer));
  for (int64_t i = 0; i < m.layer_count; ++i) {
    Layer* layer = &m.layers[i];
    for (int j = 0; j < MATRICES; ++j)
      layer->weights[j] = borrow(m.context, find(file, i, names[j]));
    layer->attention_norm = find(file, i, "attn_norm").data;
    layer->ffn_norm = find(file, i, "ffn_norm").data;
    layer->keys = allocate(positions * m.key_heads * m.size, sizeof(uint16_t));
    layer->values = allocate(positions * m.key_heads * m.size, sizeof(uint16_t));
  }
  return m;
}

static Batch make_batch(const Model* m, int64_t n) {
  Batch b;
  int32_t** integers[] = {&b.tokens, &b.positions, &b.ends};
  for (int i = 0; i < 3; ++i) *integers[i] = allocate(n, sizeof(int32_t));
  float** rows[] = {&b.x, &b.normed, &b.branch, &b.q, &b.k, &b.v, &b.angles};
  for (int i = 0; i < 7; ++i)
    *rows[i] = allocate(n * (m->width + m->heads * m->size), sizeof(float));
  b.logits = allocate(m->words, sizeof(float));
  return b;
}

static void set_token(const Batch* b, int64_t row, int32_t token, int32_t position) {
  b->tokens[row] = token;
  b->positions[row] = position; /* which is also its slot in the cache */
  b->ends[row] = position + 1;  /* it sees the keys before this */
}

static sluice_matrix floats(float* data, int64_t rows, int64_t cols) {
  return (sluice_matrix){data, rows, cols, 0, SLUICE_F32, SLUICE_HOST};
}

/* x += branch, if there is one; then normed = norm(x). */
static void add_and_norm(const Model* m, const Batch* b, int64_t n, int adds, const float* weight) {
  const sluice_matrix x = floats(b->x, n, m->width), branch = floats(b->branch, n, m->width);
  const sluice_matrix normed = floats(b->normed, n, m->width);
  sluice_norm_options options = {.size = sizeof(options), .weight = weight, .epsilon = m->epsilon};
  if (adds) options.residual = &branch, options.sum = &x;
  CHECK(sluice_rms_norm(m->context, &options, &x, &normed));
}

/* branch = attention(normed). Each token's key and value go into the cache first. */
static void attend(const Model* m, const Layer* layer, const Batch* b, int64_t n) {
  const int64_t key_cols = m->key_heads * m->size;
  const sluice_matrix normed = floats(b->normed, n, m->width),
                      branch = floats(b->branch, n, m->width);
  const sluice_matrix qkv[] = {floats(b->q, n, m->heads * m->size), floats(b->k, n, key_cols),
                               floats(b->v, n, key_cols)};
  const sluice_weights* const projections[] = {layer->weights[Q], layer->weights[K],
                                               layer->weights[V]};
  CHECK(sluice_linear_group(m->context, projections, 3, &normed, qkv));

  const sluice_matrix angles = floats(b->angles, n, m->size);
  const sluice_heads q = {b->q, n, m->heads, m->size, 0, 0, SLUICE_F32, SLUICE_HOST};
  const sluice_heads k = {b->k, n, m->key_heads, m->size, 0, 0, SLUICE_F32, SLUICE_HOST};
  const sluice_heads keys = {layer->keys, m->positions, m->key_heads, m->size, 0,
                             0,           SLUICE_F16,   SLUICE_HOST};
  sluice_heads values = keys;
  values.data = layer->values;
  const sluice_matrix value_rows = {layer->values, m->positions, key_cols, 0,
                                    SLUICE_F16,    SLUICE_HOST};
  const sluice_rope_options into_cache = {.size = sizeof(into_cache), .slots = b->positions};
  CHECK(sluice_rope(m->context, NULL, &angles, &q, &q));
  CHECK(sluice_rope(m->context, &into_cache, &angles, &k, &keys));
  CHECK(sluice_scatter(m->context, &qkv[V], b->positions, &value_rows));

  const sluice_attention_options causal = {.size = sizeof(causal), .end = b->ends};
  CHECK(sluice_attention(m->context, &causal, &q, &keys, &values, &q));
  CHECK(sluice_linear(m->context, layer->weights[MERGE], &qkv[Q], &branch));
}

/* From n tokens to the logits of the last. */
static void forward(const Model* m, const Batch* b, int64_t n) {
  const sluice_matrix x = floats(b->x, n, m->width), angles = floats(b->angles, n, m->size);
  const sluice_matrix normed = floats(b->normed, n, m->width),
                      branch = floats(b->branch, n, m->width);
  CHECK(sluice_gather(m->context, &m->embeddings, b->tokens, &x));
  CHECK(sluice_rope_angles(m->context, &m->angles, b->positions, &angles));
  for (int64_t i = 0; i < m->layer_count; ++i) {
    const Layer* layer = &m->layers[i];
    add_and_norm(m, b, n, i > 0, layer->attention_norm);
    attend(m, layer, b, n);
    add_and_norm(m, b, n, 1, layer->ffn_norm);
    CHECK(sluice_ffn(m->context, SLUICE_SILU, NULL, layer->weights[GATE], layer->weights[UP],
                     layer->weights[DOWN], &normed, &branch));
  }
  add_and_norm(m, b, n, 1, m->output_norm);
  const sluice_matrix last = floats(b->normed + (n - 1) * m->width, 1, m->width);
  const sluice_matrix logits = floats(b->logits, 1, m->words);
  CHECK(sluice_linear(m->context, m->output, &last, &logits));
}

static int32_t likeliest(const float* logits, int64_t words) {
  int32_t best = 0;
  for (int32_t i = 1; i < words; ++i) best = logits[i] > logits[best] ? i : best;
  return best;
}

static int32_t parse(const char* text) {
  char* end;
  const long value = strtol(text, &end, 10);
  if (end == text || *end != '\0' || value < 0 || value >= 1 << 30)
    fail("expected a number: ", text);
  return (int32_t)value;
}

/* The model lives as long as the process, so nothing of it is freed. */
int main(int argc, char** argv) {
  if (argc < 4) fail("usage: runner MODEL.gguf COUNT TOKEN...", "");
  const int32_t count = parse(argv[2]), prompt = argc - 3;
  Gguf file = gguf_open(argv[1]);
  static Model model;
  static Batch batch;
  model = load(&file, prompt + count);
  batch = make_batch(&model, prompt);
  for (int32_t i = 0; i < prompt; ++i) set_token(&batch, i, parse(argv[3 + i]), i);
  forward(&model, &batch, prompt);

  sluice_recording* one_token;
  CHECK(sluice_record_begin(model.context));
  forward(&model, &batch, 1);
  CHECK(sluice_record_end(model.context, &one_token));

  for (int32_t i = 0; i < count; ++i) {
    const int32_t token = likeliest(batch.logits, model.words);
    printf(i + 1 < count ? "%d " : "%d\n", token);
    set_token(&batch, 0, token, prompt + i);
    if (i + 1 < count) CHECK(sluice_replay(model.context, one_token));
  }
  sluice_recording_destroy(one_token);
  return 0;
}
