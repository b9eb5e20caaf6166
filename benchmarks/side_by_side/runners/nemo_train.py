"""NeMo's model under Lightning's trainer, with nothing logged or saved."""

import lightning.pytorch as pl
from nemo.collections.asr.models import EncDecCTCModel
from omegaconf import OmegaConf

from side_by_side.meter import Meter

meter = Meter()
config = OmegaConf.load(meter.settings.config).model
config.train_ds.manifest_filepath = meter.settings.data
config.train_ds.drop_last = False
config.train_ds.shuffle = config.train_ds.use_semi_sorted_batching = meter.settings.bucketing


class Metered(pl.Callback):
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
