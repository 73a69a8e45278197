"""From users' data to a trained, evaluated and saved model.

    files --readers--> Data --Problem--> batches --fit--> Trained --saving--> one safetensors file

`Data` holds what was read, unfitted. A `Problem` is that data as one run of one diagram sees it: the task, the split,
and the encodings fitted on the training rows. The epoch loop in `fitting` knows only batches and scores.
"""
