/* A runner in miniature: a prompt, then one token at a time, through gated FFNs with Q8_0 weights.
 * It has no attention, and its weights are made up. */
#include <sluice/sluice.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kLayers = 2, kWidth = 64, kHidden = 256, kWords = 100, kPrompt = 5, kGenerated = 8 };

/* Q8_0, as a GGUF file stores it. */
typedef struct {
  uint16_t scale;
  int8_t values[32];
} Block;

static void Check(sluice_status status) {
  if (status == SLUICE_OK) return;
  fprintf(stderr, "%s\n", sluice_last_error());
  exit(1);
}

static int8_t RandomByte(void) {
  static uint32_t state = 1;
  state = state * 1664525u + 1013904223u;
  return (int8_t)((int)(state >> 24) - 128);
}

static sluice_weights* Load(sluice_context* context, int outputs, int inputs) {
  static Block file[kHidden * kWidth / 32];
  for (int i = 0; i < outputs * inputs; ++i) {
    file[i / 32].scale = 0x1400; /* 2^-10, in f16 */
    file[i / 32].values[i % 32] = RandomByte();
  }
  const sluice_matrix matrix = {file, outputs, inputs, 0, SLUICE_Q8_0, SLUICE_HOST};
  const sluice_weights_options options = {.size = sizeof options,
                                          .precision = SLUICE_PRECISION_FAST};
  sluice_weights* weights;
  Check(sluice_weights_create(context, &matrix, &options, &weights));
  return weights;
}

static sluice_matrix Floats(float* data, int rows, int cols) {
  return (sluice_matrix){data, rows, cols, 0, SLUICE_F32, SLUICE_HOST};
}

typedef struct {
  float embeddings[kWords][kWidth];
  sluice_weights *gate[kLayers], *up[kLayers], *down[kLayers], *output;
} Model;

/* The likeliest token to follow these. */
static int Next(sluice_context* context, const Model* model, const int* tokens, int count) {
  float state[kPrompt][kWidth], update[kPrompt][kWidth], odds[kWords];
  for (int i = 0; i < count; ++i) memcpy(state[i], model->embeddings[tokens[i]], sizeof state[i]);
  const sluice_matrix x = Floats(state[0], count, kWidth), y = Floats(update[0], count, kWidth);
  for (int layer = 0; layer < kLayers; ++layer) {
    Check(sluice_ffn(context, SLUICE_SILU, NULL, model->gate[layer], model->up[layer],
                     model->down[layer], &x, &y));
    for (int i = 0; i < count * kWidth; ++i)
      state[i / kWidth][i % kWidth] += update[i / kWidth][i % kWidth];
  }

  const sluice_matrix last = Floats(state[count - 1], 1, kWidth), logits = Floats(odds, 1, kWords);
  Check(sluice_linear(context, model->output, &last, &logits));
  Check(sluice_softmax(context, NULL, &logits, &logits));
  int best = 0;
  for (int word = 1; word < kWords; ++word) best = odds[word] > odds[best] ? word : best;
  return best;
}

int main(void) {
  sluice_context* context;
  const sluice_context_options options = {.size = sizeof options, .backend = "cpu"};
  Check(sluice_context_create(&options, &context));
  Check(sluice_context_reserve(context, kPrompt, kHidden)); /* Next will never allocate */

  static Model model;
  for (int i = 0; i < kWords * kWidth; ++i)
    model.embeddings[i / kWidth][i % kWidth] = RandomByte() / 64.0f;
  for (int layer = 0; layer < kLayers; ++layer) {
    model.gate[layer] = Load(context, kHidden, kWidth);
    model.up[layer] = Load(context, kHidden, kWidth);
    model.down[layer] = Load(context, kWidth, kHidden);
  }
  model.output = Load(context, kWords, kWidth);

  const int prompt[kPrompt] = {2, 71, 82, 81, 8};
  int token = Next(context, &model, prompt, kPrompt);
  for (int i = 0; i < kGenerated; ++i) {
    printf("%d%c", token, i + 1 < kGenerated ? ' ' : '\n');
    token = Next(context, &model, &token, 1);
  }

  for (int layer = 0; layer < kLayers; ++layer) {
    sluice_weights_destroy(model.gate[layer]);
    sluice_weights_destroy(model.up[layer]);
    sluice_weights_destroy(model.down[layer]);
  }
  sluice_weights_destroy(model.output);
  sluice_context_destroy(context);
}
