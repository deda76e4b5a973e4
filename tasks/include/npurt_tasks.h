/* The C API of libnpurt_tasks (C99): text and speech in, answers out. It opens no connection.
 *
 * The rules of npurt.h hold here too, and so does its promise about later releases.
 *
 * Text       It is UTF-8, and anything else is refused. Text that comes with its size may hold zeros, and its
 *            pointer may be NULL where the size is 0. Text from the library also ends with a zero, which its
 *            size leaves out.
 * Files      A task needs the small files of a Hugging Face folder, such as tokenizer.json. A model that
 * npurt has imported or converted holds them.
 */
#ifndef NPURT_TASKS_H_
#define NPURT_TASKS_H_

#include "npurt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Frees text or token ids that a function has allocated for its caller. */
NPURT_API void npurt_tasks_free(void* memory);

/* ---- Tokenizers ---- */

/* Any number of threads may share one. */
typedef struct npurt_tokenizer npurt_tokenizer;

/* `path` is a tokenizer.json under any name, a folder with one, or a model that holds one. */
NPURT_API npurt_status* npurt_tokenizer_load(const char* path, npurt_tokenizer** tokenizer);
/* From the text of a tokenizer.json. */
NPURT_API npurt_status* npurt_tokenizer_create(const char* json, size_t json_size,
                                               npurt_tokenizer** tokenizer);
NPURT_API void npurt_tokenizer_free(npurt_tokenizer* tokenizer);

/* Flags. With none, the results are those of Hugging Face's `tokenizers`, without padding. */
enum {
  NPURT_ENCODE_NO_FRAME = 1,   /* Adds none of the special tokens that frame a text, such as [CLS] or <s>. */
  NPURT_ENCODE_PLAIN_TEXT = 2, /* The spelling of a special token in the text is ordinary text. */
  NPURT_ENCODE_WHOLE = 4,      /* Ignores the file's limit on a text's tokens, if it has one. */
  NPURT_DECODE_SPECIAL = 8     /* Spells the special tokens, which are otherwise left out. */
};

/* The caller frees `*tokens` and `*text` with npurt_tasks_free. */
NPURT_API npurt_status* npurt_tokenizer_encode(const npurt_tokenizer* tokenizer, const char* text,
                                               size_t text_size, uint32_t flags, int32_t** tokens,
                                               size_t* count);
NPURT_API npurt_status* npurt_tokenizer_decode(const npurt_tokenizer* tokenizer, const int32_t* tokens,
                                               size_t count, uint32_t flags, char** text, size_t* text_size);

/* ---- Generators ---- */

/* A language model with its tokenizer, its chat template, and the threads and caches of its chats. Any number
 * of threads may share one. */
typedef struct npurt_generator npurt_generator;

/* Loads a decoder as npurt_model_load does, or a folder's model.onnx, and ties its caches itself. One that
 * holds no tokenizer, as an ONNX file does not, takes the files beside it. `options` may be NULL. */
NPURT_API npurt_status* npurt_generator_load(const char* path, const npurt_options* options,
                                             npurt_generator** generator);
/* For a loaded model, whose caches are tied as NPURT_DECODER_STATE says. `folder` has the files for a model
 * that holds no tokenizer, and `options` are a session's. Both may be NULL. */
NPURT_API npurt_status* npurt_generator_create(const npurt_model* model, const char* folder,
                                               const npurt_options* options, npurt_generator** generator);
NPURT_API void npurt_generator_free(npurt_generator* generator);

/* The value of the option "state" for a decoder. */
#define NPURT_DECODER_STATE "past_key_values.*=present.*"

/* A further handle of its tokenizer, which the caller frees. */
NPURT_API npurt_status* npurt_generator_get_tokenizer(const npurt_generator* generator,
                                                      npurt_tokenizer** tokenizer);
/* The most tokens that a prompt and its reply may have together. */
NPURT_API npurt_status* npurt_generator_get_context_length(const npurt_generator* generator, int64_t* length);

/* Stands for the model's own value of a setting, from its generation_config.json. */
enum { NPURT_MODEL_DEFAULT = -1 };

/* How a reply's tokens are chosen, and where it ends. The settings mean what they do in transformers. A model
 * whose default is greedy samples once `temperature`, `top_k`, `top_p` or `min_p` is set. */
typedef struct npurt_sampling {
  size_t struct_size;
  int64_t max_tokens;        /* Of the reply. */
  double temperature;        /* 0 is greedy. */
  int64_t top_k;             /* 0 keeps every token. */
  double top_p;              /* Up to 1, which keeps every token. */
  double min_p;              /* From 0, which keeps every token, to 1. */
  double repetition_penalty; /* Above 0; 1 is none. It counts the prompt's tokens too. */
  uint64_t seed;
  int32_t has_seed;                /* With 0, each reply draws a seed from the system. */
  int32_t ignores_end;             /* With 1, the model's own stop tokens and strings do not end the reply. */
  const char* const* stop_strings; /* Each ends with a zero. The reply ends just before the first of them. */
  size_t stop_string_count;
  const int32_t* stop_tokens;
  size_t stop_token_count;
} npurt_sampling;

#define NPURT_SAMPLING_INIT \
  { sizeof(npurt_sampling), -1, -1, -1, -1, -1, -1, 0, 0, 0, NULL, 0, NULL, 0 }

/* ---- Chats ---- */

/* One conversation, with at most one reply in progress. It keeps its generator alive, and belongs to one
 * thread at a time. The replies of all of a generator's chats are decoded together, whichever threads read
 * them. On the CPU, a reply's tokens depend neither on the other chats nor on what was cached. */
typedef struct npurt_chat npurt_chat;

NPURT_API npurt_status* npurt_chat_create(npurt_generator* generator, npurt_chat** chat);
NPURT_API void npurt_chat_free(npurt_chat* chat);

/* `role` is the template's, such as "system", "user" or "assistant". Nothing in `text` becomes a control
 * token, except that an assistant's may hold markers that are not special, such as <think>. The calls that
 * change a chat are refused while a reply is in progress. */
NPURT_API npurt_status* npurt_chat_add_message(npurt_chat* chat, const char* role, const char* text,
                                               size_t text_size);
/* A JSON object of further variables for the template, such as {"enable_thinking": false}. */
NPURT_API npurt_status* npurt_chat_set_variables(npurt_chat* chat, const char* json, size_t json_size);

typedef struct npurt_message {
  size_t struct_size;
  const char* role;
  const char* text;
  size_t text_size;
} npurt_message;

#define NPURT_MESSAGE_INIT \
  { sizeof(npurt_message), NULL, NULL, 0 }

NPURT_API npurt_status* npurt_chat_message_count(const npurt_chat* chat, size_t* count);
/* The pointers are valid until the messages next change. */
NPURT_API npurt_status* npurt_chat_message(const npurt_chat* chat, size_t index, npurt_message* message);
/* Removes `count` messages from `first` on: to try again, or to make room in a full context. */
NPURT_API npurt_status* npurt_chat_remove_messages(npurt_chat* chat, size_t first, size_t count);

/* Begins the reply to the messages, which joins them as the assistant's when it ends. It runs nothing yet. A
 * prompt that leaves no room in the context is refused. `sampling` may be NULL. */
NPURT_API npurt_status* npurt_chat_start(npurt_chat* chat, const npurt_sampling* sampling);
/* These continue a text or its tokens instead, with no template, and leave the messages alone. The text is
 * encoded with NPURT_ENCODE_WHOLE alone, so it may spell control tokens. */
NPURT_API npurt_status* npurt_chat_start_text(npurt_chat* chat, const char* text, size_t text_size,
                                              const npurt_sampling* sampling);
NPURT_API npurt_status* npurt_chat_start_tokens(npurt_chat* chat, const int32_t* tokens, size_t count,
                                                const npurt_sampling* sampling);

/* Why a reply ended. Later releases may add reasons. */
enum {
  NPURT_FINISH_NONE = 0, /* It goes on. */
  NPURT_FINISH_STOP_TOKEN = 1,
  NPURT_FINISH_STOP_STRING = 2,
  NPURT_FINISH_MAX_TOKENS = 3,
  NPURT_FINISH_CANCELLED = 4,
  NPURT_FINISH_CONTEXT_FULL = 5, /* npurt_chat_next reports these two as a status. */
  NPURT_FINISH_ERROR = 6
};

/* A reply so far. The pointers are valid until the next call that takes the chat without const. */
typedef struct npurt_reply {
  size_t struct_size;
  int32_t finish;
  const char* text; /* Whole characters, and no part of a stop string. It only grows. */
  size_t text_size;
  size_t new_text_size;  /* The bytes at its end that the last npurt_chat_next added. */
  const int32_t* tokens; /* With the token that ended the reply, if one did. */
  size_t token_count;
  const int32_t* prompt_tokens;
  size_t prompt_token_count;
  size_t reused_token_count;  /* Those of the prompt that were found in a cache. */
  size_t batched_token_count; /* Those of the reply that were decoded in a batch with other chats. */
  double prompt_seconds;      /* The work on the rest of the prompt, which gives the first token. */
  double decode_seconds;      /* The work on the later tokens, shared with other chats or not. */
} npurt_reply;

#define NPURT_REPLY_INIT \
  { sizeof(npurt_reply), 0, NULL, 0, 0, NULL, 0, NULL, 0, 0, 0, 0, 0 }

/* Moves the reply on, and describes it. Call it until `finish` is set. Unless the reply has moved on
 * meanwhile, it runs one step for all chats: a chunk of one prompt, and a token of each reply. So there may
 * be no new text. A failure ends the reply, after all of its text has been delivered, and a full context is
 * one. The chat keeps that text, and stays usable. */
NPURT_API npurt_status* npurt_chat_next(npurt_chat* chat, npurt_reply* reply);
/* Describes the reply as the last npurt_chat_next left it, also where that failed. */
NPURT_API npurt_status* npurt_chat_get_reply(const npurt_chat* chat, npurt_reply* reply);

/* Makes the reply in progress end, if there is one, as npurt_chat_next then tells. Any thread or signal
 * handler may call it; NULL is ignored. */
NPURT_API void npurt_chat_cancel(npurt_chat* chat);

/* ---- Embedders ---- */

/* A sentence encoder with its tokenizer and its threads. It belongs to one thread at a time; several may be
 * made from one model. */
typedef struct npurt_embedder npurt_embedder;

/* `path` is a Hugging Face folder, or a .fb file that was converted from one. `options` may be NULL. */
NPURT_API npurt_status* npurt_embedder_load(const char* path, const npurt_options* options,
                                            npurt_embedder** embedder);
/* For a loaded model. `options` are a session's, and may be NULL. */
NPURT_API npurt_status* npurt_embedder_create(const npurt_model* model, const npurt_options* options,
                                              npurt_embedder** embedder);
NPURT_API void npurt_embedder_free(npurt_embedder* embedder);

/* The floats in an embedding. */
NPURT_API npurt_status* npurt_embedder_get_width(const npurt_embedder* embedder, size_t* width);
/* A text with more tokens, its prompt's and the special ones included, loses its end. */
NPURT_API npurt_status* npurt_embedder_get_max_tokens(const npurt_embedder* embedder, size_t* count);
/* One of the model's own prompts, such as "query". It is valid until the embedder is freed. */
NPURT_API npurt_status* npurt_embedder_find_prompt(const npurt_embedder* embedder, const char* name,
                                                   const char** prompt);

/* Writes a row for each text to `embeddings`, which has room for `capacity` floats; after a failure they are
 * undefined. On the CPU a row's bits do not depend on the other texts, and many together are much quicker.
 *
 * With `text_sizes` of NULL, each text ends with a zero. `prompt` goes before each; NULL is the model's
 * default. `cut_count` is told how many texts lost their ends, and may be NULL. */
NPURT_API npurt_status* npurt_embedder_embed(npurt_embedder* embedder, const char* const* texts,
                                             const size_t* text_sizes, size_t count, const char* prompt,
                                             float* embeddings, size_t capacity, size_t* cut_count);

/* ---- Transcribers ---- */

/* A Whisper model with its tokenizer and its threads, and at most one transcription in progress. It belongs
 * to one thread at a time; several may be made from one model. */
typedef struct npurt_transcriber npurt_transcriber;

/* As for an embedder. */
NPURT_API npurt_status* npurt_transcriber_load(const char* path, const npurt_options* options,
                                               npurt_transcriber** transcriber);
NPURT_API npurt_status* npurt_transcriber_create(const npurt_model* model, const npurt_options* options,
                                                 npurt_transcriber** transcriber);
NPURT_API void npurt_transcriber_free(npurt_transcriber* transcriber);

/* Samples from -1 to 1. A frame is one for each channel, and the channels are averaged. */
typedef struct npurt_sound {
  size_t struct_size;
  int32_t sample_rate; /* From 1,000 to 1,536,000 Hz. */
  int32_t channels;
  /* Either the whole sound, */
  const float* samples;
  size_t frames;
  /* or a function that writes up to `capacity` further frames and tells their `count`, which is 0 only at the
   * end. A sound of over one window is read twice if `rewind`, which may be NULL, can go back to its start.
   * Both give NULL, or a status that the library frees. */
  npurt_status* (*read)(void* context, float* samples, size_t capacity, size_t* count);
  npurt_status* (*rewind)(void* context);
  void* context;
} npurt_sound;

#define NPURT_SOUND_INIT \
  { sizeof(npurt_sound), 16000, 1, NULL, 0, NULL, NULL, NULL }

enum {
  NPURT_TRANSCRIBE_TO_ENGLISH = 1,   /* Translates the speech. */
  NPURT_TRANSCRIBE_NO_TIMESTAMPS = 2 /* Each window is one segment, and may cut a word. */
};

/* Begins a transcription, and ends any earlier one. It reads nothing yet: the samples or the context must
 * last through the calls of npurt_transcriber_next. `language` is a code such as "de", or NULL to detect it.
 */
NPURT_API npurt_status* npurt_transcriber_start(npurt_transcriber* transcriber, const npurt_sound* sound,
                                                const char* language, uint32_t flags);

/* The pointers are valid until the transcriber is next started, moved on or freed. */
typedef struct npurt_segment {
  size_t struct_size;
  double start; /* In seconds. */
  double end;
  const char* text; /* With the space before its first word, so segments join as they are. */
  size_t text_size;
  const int32_t* tokens; /* With its timestamps. */
  size_t token_count;
  const char* language; /* The sound's code; "" where it was to be detected, and there has been no speech. */
} npurt_segment;

#define NPURT_SEGMENT_INIT \
  { sizeof(npurt_segment), 0, 0, NULL, 0, NULL, 0, NULL }

/* Works until it has the next segment. After the last, `text` is NULL; a sound without speech has none. A
 * failure ends the transcription. */
NPURT_API npurt_status* npurt_transcriber_next(npurt_transcriber* transcriber, npurt_segment* segment);

/* Makes the transcription in progress fail with NPURT_CANCELLED once it needs the model. Any thread or signal
 * handler may call it; NULL is ignored. */
NPURT_API void npurt_transcriber_cancel(npurt_transcriber* transcriber);

#ifdef __cplusplus
}
#endif

#endif /* NPURT_TASKS_H_ */
