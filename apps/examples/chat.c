/* Asks a language model one question after another, and prints each answer as it comes.
 *
 *   cc chat.c $(pkg-config --cflags --libs npurt-tasks) -o chat
 *   ./chat SmolLM2-135M-Instruct "Name a colour." "And another?"
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "npurt_tasks.h"

static void check(npurt_status* status) {
  if (status == NULL) return;
  fprintf(stderr, "chat: %s\n", npurt_status_message(status));
  npurt_status_free(status);
  exit(1);
}

static void ask(npurt_chat* chat, const char* question) {
  npurt_sampling sampling = NPURT_SAMPLING_INIT;
  npurt_reply reply = NPURT_REPLY_INIT;
  sampling.max_tokens = 40;
  check(npurt_chat_add_message(chat, "user", question, strlen(question)));
  check(npurt_chat_start(chat, &sampling));
  while (reply.finish == NPURT_FINISH_NONE) {
    check(npurt_chat_next(chat, &reply));
    fwrite(reply.text + reply.text_size - reply.new_text_size, 1, reply.new_text_size, stdout);
    fflush(stdout);
  }
  putchar('\n');
}

int main(int argc, char** argv) {
  npurt_generator* generator = NULL;
  npurt_chat* chat = NULL;
  if (argc < 3) {
    fprintf(stderr, "usage: chat MODEL QUESTION...\n");
    return 2;
  }
  check(npurt_generator_load(argv[1], NULL, &generator));
  check(npurt_chat_create(generator, &chat));
  for (int index = 2; index < argc; ++index) ask(chat, argv[index]);
  npurt_chat_free(chat);
  npurt_generator_free(generator);
  return 0;
}
