precision: float32
generator: {embedding: 8, hidden: 8, dropout: 0, attention_heads: 2, max_length: 5}
discriminator: {embedding: 4, filters: {1: 2, 2: 2}}
pretraining: {learning_rate: 0.03}
schedule: {generator_pretrain_epochs: 15, discriminator_pretrain_epochs: 1, adversarial_epochs: 2}
resources: {cpus: 1, gpus: 0}
