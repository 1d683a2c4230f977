"""From an image's file to the pixels that a model reads. Each module uses only those before it.

formats        which files are images
samples        values of over 8 bits, and their window
codecs/        what Pillow doesn't give of a file
picture        a decoded image, made upright and sRGB a band at a time
stacks         one image from several frames or channels
decoding       any source to a picture, within the limits
regions        boxes and masks
preprocessing  a picture to a model's pixels
batches        several at once, here or in another process
overlay        a concept's map, drawn over its image
"""
