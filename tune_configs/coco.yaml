# The LSTM's recipe, sized for all of COCO and a GPU.
data:
  source: coco
generator:
  kind: lstm
  embedding: 512
  hidden: 768
  dropout: 0.2
pretraining:
  learning_rate: 0.001
policy:
  learning_rate: 0.0001
schedule:
  generator_pretrain_epochs: 12
  discriminator_pretrain_epochs: 2
  adversarial_epochs: 10
  generator_epochs: 1
  discriminator_epochs: 0.5
search:
  trials: 12
  space:
    schedule.generator_pretrain_epochs: [6, 12, 20]
    schedule.discriminator_pretrain_epochs: [1, 2, 4]
    schedule.adversarial_epochs: [5, 10, 20]
    schedule.generator_epochs: [0.5, 1]
    schedule.discriminator_epochs: [0.25, 0.5, 1]
