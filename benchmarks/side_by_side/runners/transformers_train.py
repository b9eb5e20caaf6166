"""Fine-tuning under transformers' trainer, with the convolutions frozen and the audio prepared beforehand."""

from collections import deque

import soundfile
from transformers import Trainer, TrainerCallback, TrainingArguments, Wav2Vec2ForCTC, Wav2Vec2Processor

from side_by_side.meter import Meter
from side_by_side.runners.clips import read_clips

meter, seconds = Meter(), deque()
given = meter.settings
processor, model = Wav2Vec2Processor.from_pretrained(given.model), Wav2Vec2ForCTC.from_pretrained(given.model)
model.freeze_feature_encoder()
model.config.ctc_zero_infinity = True
model.wav2vec2.masked_spec_embed.data.uniform_()  # the checkpoint has none
rate = processor.feature_extractor.sampling_rate


def prepared(clip):
    samples = processor.feature_extractor(soundfile.read(clip["audio_filepath"])[0], sampling_rate=rate).input_values[0]
    return {"input_values": samples, "labels": processor.tokenizer(clip["text"].upper()).input_ids}


def collate(clips):
    seconds.append(sum(len(clip["input_values"]) for clip in clips) / rate)
    batch = processor.feature_extractor.pad(
        {"input_values": [own["input_values"] for own in clips]}, return_tensors="pt"
    )
    labels = processor.tokenizer.pad({"input_ids": [own["labels"] for own in clips]}, return_tensors="pt")
    return {**batch, "labels": labels.input_ids.masked_fill(labels.attention_mask == 0, -100)}


class Metered(TrainerCallback):
    def on_step_end(self, args, state, control, **named):
        meter.did(seconds.popleft())


arguments = TrainingArguments(
    "run",
    max_steps=100_000,
    per_device_train_batch_size=8,
    train_sampling_strategy="group_by_length" if given.bucketing else "sequential",
    use_cpu=given.device == "cpu",
    save_strategy="no",
    report_to="none",
)
clips = [prepared(clip) for clip in read_clips(given.data)]
Trainer(model, arguments, collate, clips, processing_class=processor.feature_extractor, callbacks=[Metered()]).train()
