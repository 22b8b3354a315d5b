"""A chat with a small model that runs on ckjit, on PyTorch's GPU if there is one.

    pip install torch transformers
    python examples/chat.py [--model NAME_OR_FOLDER] [--quantize int8] [MESSAGE ...]

With no message it reads them from the terminal, until the end of its input.
"""

import argparse
import sys

import torch
import transformers

import ckjit


def main() -> None:
    parser = argparse.ArgumentParser(description="Chats with a model that runs on ckjit.")
    parser.add_argument("messages", nargs="*", help="each is answered in turn")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--quantize", help="a format for the weights, such as int8 or int4")
    parser.add_argument("--tokens", type=int, default=128, help="the most in an answer")
    given = parser.parse_args()

    place, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(given.model, dtype=dtype).to(place)
    try:
        print(ckjit.torch.accelerate(model, quantize=given.quantize), file=sys.stderr)
    except ckjit.Error as error:
        sys.exit(str(error))

    streamer = transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    history = []
    print("Ready. The first answer waits for its kernels to compile.", file=sys.stderr)
    for message in filter(None, map(str.strip, given.messages or sys.stdin)):
        history.append({"role": "user", "content": message})
        prompt = tokenizer.apply_chat_template(
            history, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        ).to(place)
        tokens = model.generate(
            **prompt, max_new_tokens=given.tokens, do_sample=False, streamer=streamer
        )
        answer = tokenizer.decode(tokens[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)
        history.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    main()
