"""NeMo's model under Lightning's trainer, with nothing logged or saved."""

import lightning.pytorch as pl
import torch
from nemo.collections.asr.models import EncDecCTCModel
from omegaconf import OmegaConf

from side_by_side.meter import Meter
from side_by_side.runners.clips import read_clips

meter = Meter()
config = OmegaConf.load(meter.settings.config).model
config.train_ds.manifest_filepath = meter.settings.data
config.train_ds.drop_last = False
config.train_ds.shuffle = config.train_ds.use_semi_sorted_batching = meter.settings.bucketing


class Metered(pl.Callback):
    def on_train_start(self, trainer, model):
        """Sorted batches reach their peak memory once in an epoch, so that batch is tried first, as sayhear does."""
        if meter.settings.bucketing:
            seconds = max(clip["duration"] for clip in read_clips(meter.settings.data))
            audio = torch.randn(
                config.train_ds.batch_size, int(seconds * config.train_ds.sample_rate), device=model.device
            )
            lengths = torch.full([len(audio)], audio.shape[1], device=model.device)
            model(input_signal=audio, input_signal_length=lengths)[0].sum().backward()
            model.zero_grad()

    def on_train_batch_end(self, trainer, model, outputs, batch, index):
        meter.did(batch[1].sum().item() / config.train_ds.sample_rate)


pl.seed_everything(0)
trainer = pl.Trainer(
    accelerator=meter.settings.device,
    devices=1,
    max_steps=100_000,
    callbacks=[Metered()],
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    use_distributed_sampler=False,
)
trainer.fit(EncDecCTCModel(config, trainer))
