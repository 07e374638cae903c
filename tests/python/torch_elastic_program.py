"""Run by test_horovod.py. The last rank kills itself once at each step that is named."""

import hashlib
import os
import signal
import sys
from pathlib import Path

import torch
from torch import nn

import headrace.torch as hvd

hvd.init()
torch.manual_seed(hvd.rank())
ids = torch.arange(48)
model = nn.Sequential(hvd.DynamicEmbedding(4, sharded=True), nn.Dropout(0.3), nn.Linear(4, 1))
optimizer = hvd.DistributedOptimizer(torch.optim.Adam(model.parameters(), 0.05))
sampler = hvd.elastic.ElasticSampler(ids)
state = hvd.elastic.TorchState(model, optimizer, sampler=sampler, epoch=0, step=0, seen=[])
state.register_reset_callbacks([lambda: print("reset")])


@hvd.elastic.run
def train(state):
    print("from step", state.step)
    while state.epoch < 2:
        for index, batch in enumerate(torch.tensor(list(sampler)).split(4)):
            if str(state.step) in sys.argv and not (mark := Path(f"died {state.step}")).exists():
                hvd.barrier()
                if hvd.rank() == hvd.size() - 1:
                    mark.touch()
                    os.kill(os.getpid(), signal.SIGKILL)
            optimizer.zero_grad()
            (model(ids[batch] % 20)[:, 0] - batch % 3).square().mean().backward()
            optimizer.step()
            sampler.record_batch(index, len(batch))
            state.seen += hvd.allgather(batch).tolist()
            state.step += 1
            if state.step % 2 == 0:
                state.commit()
        state.epoch += 1
        sampler.set_epoch(state.epoch)
        state.commit()


train(state)
assert sorted(state.seen) == sorted(ids.tolist() * 2)
trained = model.eval()(ids).detach()
state.step = -1
model.train()(ids).sum().backward()
optimizer.step()
state.restore()
assert state.step > 0
assert torch.equal(model.eval()(ids), trained)
print(hashlib.sha256(trained.numpy()).hexdigest())
